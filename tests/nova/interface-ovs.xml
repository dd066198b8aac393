<interface type="bridge">
  <mac address="fa:16:3e:00:00:0a"/>
  <model type="e1000"/>
  <source bridge="xbr3f2a9c1e-7b"/>
  <mtu size="1450"/>
  <target dev="x3f2a9c1e7b"/>
  <virtualport type="openvswitch"/>
</interface>
