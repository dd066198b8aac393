# SPDX-License-Identifier: Apache-2.0
"""Keep each port as it should be. docs/architecture.md follows one event.

A source names a port, and the queue hands it to a worker. The worker gathers
the port's facts, `decide` returns an action, and the worker runs that.
"""
