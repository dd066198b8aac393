# SPDX-License-Identifier: Apache-2.0
"""XML-RPC as XAPI writes it: no line breaks, and no tag around a string."""

from xml.sax import saxutils


def response(value):
    return (
        '<?xml version="1.0"?><methodResponse><params><param>'
        f"<value>{_xml(value)}</value></param></params></methodResponse>"
    ).encode()


def _xml(value):
    match value:
        case str():
            return saxutils.escape(value)
        case bool():
            return f"<boolean>{value:d}</boolean>"
        case float():
            return f"<double>{value}</double>"
        case dict():
            members = "".join(
                f"<member><name>{_xml(name)}</name>"
                f"<value>{_xml(member)}</value></member>"
                for name, member in value.items()
            )
            return f"<struct>{members}</struct>"
    items = "".join(f"<value>{_xml(item)}</value>" for item in value)
    return f"<array><data>{items}</data></array>"
