"""What Kubernetes says about a pod, and about the one container of it that is judged."""

from dataclasses import field

from doctor.model.structs import Struct


class Pod(Struct):
    namespace: str
    name: str
    container: str
    image: str = ""
    is_init_container: bool = False
    # As `kubectl get pods` shows it: Running, Pending, CrashLoopBackOff.
    state: str = ""
    is_running: bool = False
    has_crashed: bool = False
    # Why its last run ended, such as OOMKilled.
    last_exit: str = ""
    node: str = ""
    # Whether the person named it, which says that it is meant for the GPU.
    named: bool = False
    # What its spec comes from: Deployment, StatefulSet, Job, or Pod for one that nothing owns.
    owner_kind: str = "Pod"
    owner: str = ""
    # Each GPU resource that it asks for, and how many.
    gpus: dict[str, int] = field(default_factory=dict)
    # Whether it has a claim of dynamic resource allocation that is for a GPU, or that could not be read.
    has_claim: bool = False
    runtime_class: str = ""
    # Why the scheduler has found no node for it.
    unschedulable: str = ""
    # Of the cluster, and None where it was not asked or may not be read: the runtime classes, and the
    # most of each GPU resource that one node offers.
    runtime_classes: list[str] | None = None
    offered_gpus: dict[str, int] | None = None
    # None where nothing but the node's or the pod's memory limits /dev/shm.
    shm_bytes: int | None = None
    # The name of the volume at /dev/shm.
    shm_volume: str = ""
    # Empty where the image decides.
    home: str = ""
    user: int | None = None
    has_read_only_root: bool = False
    writable_mounts: list[str] = field(default_factory=list)
    # Whether its spec sets a variable that moves a cache out of the home folder.
    moves_caches: bool = False
