"""The lab: a KVM host that QEMU emulates, so that real Firecracker runs where there is no KVM."""
