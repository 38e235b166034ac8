"""Where a cluster's own commands are run: here, or on the one host that --ssh names."""

from doctor.model.address import Address
from doctor.model.errors import UsageError
from doctor.model.options import Selection
from doctor.transport.base import Transport
from doctor.transport.local import LocalTransport


def login_address(selection: Selection) -> Address:
    if not (typed := selection.host_flags.get("ssh")):
        return Address()
    from doctor.transport.host_ranges import expand

    names = expand(typed, selection.groups)
    if len(names) > 1:
        kind = selection.host_kind
        raise UsageError(f"With --{kind}, --ssh names one host: the one to reach the cluster from.")
    return Address().inside("ssh", names[0])


def login_transport(address: Address) -> Transport:
    if not address.ssh:
        return LocalTransport()
    from doctor.transport.ssh import ssh_transport

    return ssh_transport(address.ssh)
