"""Running the real modules on a simulated engine. Every place where the simulation meets the product is here."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial, partialmethod
from types import SimpleNamespace

import docker

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.distribution import K3s
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.distribution import Kind
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.machine import Machine
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.sysctls import Sysctls
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.job import EngineJob
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import tasks
from ansible_collections.evenkeel.kube.plugins.module_utils._core import deadline as deadlines
from ansible_collections.evenkeel.kube.plugins.module_utils._core.commands import CommandError, Completed
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.kubeconfig import entries
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.readiness import Expectations
from ansible_collections.evenkeel.kube.plugins.modules import cluster, node, snapshot
from support.simulation.containers.engine import DockerError
from support.simulation.containers.kind import Kubeadm
from support.simulation.containers.scheduler import Call, Scheduler
from support.simulation.containers.world import image_of
from support.simulation.truth import InvariantError, Killed

_MODULES = {"cluster": cluster, "node": node, "snapshot": snapshot}
_TIMEOUT = 600
_REAL_POLL = Deadline.poll


def run_module(world, home, module, *, check_mode=False, **options):
    """Runs a task and returns its job, or raises its error. `home` is the folder for the user's files."""
    run, defaults = _entry_point(module)
    world.scheduler = scheduler = Scheduler(world)
    environment = {"HOME": str(home), f"EVENKEEL_{world.distribution.upper()}_IMAGE": image_of(30)}
    replacements = [
        *_time_and_threads(world, scheduler),
        *_engine(world, scheduler),
        *_distribution(world),
        (os, "environ", {**environment, "DOCKER_HOST": "unix:///simulated"}),
        (os, "fsync", _nothing),
    ]
    with _replaced(replacements):
        job = EngineJob(Deadline(_TIMEOUT, is_default=True), check_mode)
        try:
            run(job, {**defaults, **options})
        except Killed:
            raise scheduler.ended_by from None
        except (KubeError, InvariantError):
            raise
        except Exception as error:  # noqa: BLE001 - the user would get a traceback
            world.violated("it converges or refuses with a remedy", f"{module} crashes with {error!r}")
    return job


@cache
def _entry_point(name):
    """Returns the function that the module hands its options to, and their defaults."""
    found = []
    with _replaced([(_MODULES[name], "run_module", lambda run, options, **_rules: found.extend((run, options)))]):
        _MODULES[name].main()
    run, options = found
    return run, {"timeout": _TIMEOUT, **{option: spec.get("default") for option, spec in options.items()}}


@contextmanager
def _replaced(replacements):
    """Sets attributes for a while, as mock.patch does at many times the cost. Each must exist."""
    with ExitStack() as stack:
        for owner, name, value in replacements:
            getattr(owner, name)
            if name in vars(owner):
                stack.callback(setattr, owner, name, vars(owner)[name])
            else:
                stack.callback(delattr, owner, name)
            setattr(owner, name, value)
        yield


def _nothing(*_arguments):
    return None


def _time_and_threads(world, scheduler):
    def poll(deadline, *arguments, **options):
        with scheduler.polling(deadline):
            return _REAL_POLL(deadline, *arguments, **options)

    def call(deadline, function, what):
        # No simulated call hangs, so none needs a thread that can be given up.
        deadline.check(what)
        return function()

    @contextmanager
    def pool(_size):
        calls = []

        def submit(function, item):
            calls.append(Call(partial(function, item), item if hasattr(item, "action") else scheduler.step))
            return calls[-1]

        yield SimpleNamespace(submit=submit)
        if calls and calls[0].step is not scheduler.step:
            world.begin_steps([call.step for call in calls])
        scheduler.run_all(calls)

    # What the product starts in the background only reads, so it can run to its end at once.
    threads = SimpleNamespace(
        Lock=scheduler.lock,
        Condition=threading.Condition,
        Thread=lambda target, **_options: SimpleNamespace(start=target),
    )
    return [
        (time, "monotonic", lambda: world.now),
        (time, "sleep", scheduler.sleep),
        (Deadline, "poll", poll),
        (Deadline, "call", call),
        (deadlines, "ThreadPoolExecutor", pool),
        *((module, "threading", threads) for module in _modules_with_threads()),
    ]


@cache
def _modules_with_threads():
    product = [module for name, module in sys.modules.items() if name.startswith("ansible_collections.evenkeel.")]
    return [module for module in product if vars(module).get("threading") is threading]


class _Client:
    """Stands in for the SDK's client. It keeps the product from taking a failure of the simulation for the engine's."""

    def __init__(self, engine, scheduler):
        self._engine, self._scheduler = engine, scheduler
        self.base_url, self.api_version = "", engine.version()["ApiVersion"]

    def __getattr__(self, name):
        def call(*arguments, **options):
            self._scheduler.check_alive()
            try:
                return getattr(self._engine, name)(*arguments, **options)
            except DockerError:
                raise
            except Exception as error:  # noqa: BLE001 - raised again when the run has ended
                return self._scheduler.end(error)

        return call


def _engine(world, scheduler):
    def run(machine, argv, deadline, stdin=b"", *, check=True, sink=None):
        what = f"run {argv[0]} on {machine.name}"
        done = Completed(*machine.engine.call(what, lambda api: api.run_command(machine.name, argv, stdin), deadline))
        if check and done.status:
            raise CommandError(f"{argv[0]} ended with status {done.status} on {machine.name}: {done.stderr}")
        if sink:
            sink(done.stdout)
        return done

    def check_reachable(*_arguments):
        if not world.behind_balancer(world.apis()):
            raise NotYetError("the balancer leads to no API server")

    return [
        (docker, "APIClient", lambda *_arguments, **_options: _Client(world.docker, scheduler)),
        (Machine, "run", run),
        (Machine, "execute", partialmethod(run, check=False)),
        (entries, "check_reachable", check_reachable),
        # Without a kernel there are no limits, and a container to read them would only add moments for faults.
        *([] if world.kernel else [(Sysctls, "read", _nothing)]),
        # Only one task runs at a time.
        (EngineJob, "locking", lambda *_arguments: nullcontext()),
    ]


def _distribution(world):
    """Leaves out certificates, damaged files and add-ons, and on kind has the simulation do kubeadm's work."""

    def await_api(cluster, *_arguments):
        cluster.api()

    real = Kind if world.distribution == "kind" else K3s
    methods = {"expectations": lambda *_arguments: Expectations(dns=False), "configure": await_api}
    methods |= {"file_paths": lambda _node: [], "damaged_files": lambda *_arguments: [], "damaged_data": _nothing}
    maintenance = {"certificates": _nothing}
    if real is Kind:
        kubeadm = Kubeadm(world)
        methods["renew_certificates"] = await_api
        methods |= {
            n: getattr(kubeadm, n) for n in ("create_ca", "bootstrap_node", "finish", "join", "repair_addresses")
        }
        maintenance |= {"stage": _nothing, "settle": await_api, "finish_upgrade": await_api}
        steps = ("capture", "check_restorable", "prepare", "restore", "restore_keys", "resume", "upgrade")
        maintenance |= {name: getattr(kubeadm, name) for name in steps}
    else:
        methods["keep_host_names"] = await_api
    return [
        # The simulated nodes have no containerd.
        (tasks, "by_node", lambda _cluster: {}),
        *((real, name, staticmethod(method)) for name, method in methods.items()),
        *((real.maintenance, name, method) for name, method in maintenance.items()),
    ]
