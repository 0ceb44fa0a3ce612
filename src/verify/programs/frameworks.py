"""The child's side of the `python` probe. It runs in the user's Python, which may be as old as 3.6.

    find MODULE=DISTRIBUTION,...    prints each of these modules that is installed
    check MODULE GPUS               imports one, and checks its results on that many GPUs, or with 0 on the CPU
    rank RANK SIZE                  is one process of PyTorch's all-reduce

`check` prints the lines that src/verify/ranks reads. The text of a passed rank is an `Outcome` as JSON.
"""

import ctypes
import glob
import importlib
import importlib.util
import json
import os
import pkgutil
import subprocess
import sys
import time
import traceback
from typing import Any, Callable, Dict, List, Optional

SCRIPT = os.path.abspath(__file__)
Numbers = List[float]

# The inputs are small whole numbers, which every precision that a GPU may choose holds exactly.
SIDE = 64
LEFT = [[float((3 * row + 7 * column) % 13) for column in range(SIDE)] for row in range(SIDE)]
RIGHT = [[float((5 * row + column) % 11) for column in range(SIDE)] for row in range(SIDE)]
FILTER = [[1.0, 2.0, 0.0], [0.0, 1.0, 3.0], [2.0, 0.0, 1.0]]
SUMMED = 1 << 16
# Some algorithms for a convolution round, so a result only has to be nearest to the right whole number.
TOLERANCE = 0.4


class Fault(Exception):
    """A failure that the probe found itself, and that no library raised."""


class Outcome:
    """What one framework has shown so far."""

    def __init__(self) -> None:
        self.version = ""
        self.has_cuda = True
        # What gave right results, and how many GPUs it ran on.
        self.checked: List[str] = []
        self.gpus = 0
        self.summed = False
        self.remark = ""


class Probe:
    """The state of one process: its rank, its current step and its outcome."""

    def __init__(self, gpus: int) -> None:
        self.gpus, self.rank, self.size = gpus, 0, 1
        self.step = "starting"
        self.outcome = Outcome()

    def begin(self, step: str) -> None:
        self.step = step
        say("step", step)

    def load(self, name: str) -> Any:
        self.begin("importing " + name)
        module = importlib.import_module(name)
        self.outcome.version = self.outcome.version or str(getattr(module, "__version__", ""))
        return module

    def uses_gpus(self, has_cuda: bool) -> bool:
        self.outcome.has_cuda = has_cuda
        if has_cuda and self.gpus:
            self.begin("looking for GPUs")
        return has_cuda and self.gpus > 0

    def found_gpus(self, count: int) -> None:
        if count < self.gpus:
            raise Fault(f"it sees {count} of the {self.gpus} GPUs that CUDA shows")
        self.outcome.gpus = self.gpus

    def compute_on(self, index: int) -> None:
        self.begin(f"computing on GPU {index}" if self.outcome.gpus else "computing on the CPU")

    def compare(self, what: str, got: Numbers, wanted: Numbers) -> None:
        if len(got) != len(wanted):
            raise Fault(f"{what} gave {len(got)} values, not {len(wanted)}")
        for index, (value, right) in enumerate(zip(got, wanted)):
            # Written so that a NaN fails too.
            if not abs(value - right) < TOLERANCE:
                raise Fault(f"{what} gave wrong data: value {index} is {value}, not {right}")
        if what not in self.outcome.checked:
            self.outcome.checked.append(what)

    def check_product(self, got: Numbers) -> None:
        """The frameworks add 1 to the product, so that a kernel of their own runs beside cuBLAS's."""
        columns = list(zip(*RIGHT))
        wanted = [sum(a * b for a, b in zip(row, column)) + 1 for row in LEFT for column in columns]
        self.compare("a matrix product", got, wanted)

    def check_convolution(self, got: Numbers) -> None:
        places, taps = range(SIDE - 2), [(y, x) for y in range(3) for x in range(3)]
        wanted = [sum(FILTER[y][x] * LEFT[top + y][left + x] for y, x in taps) for top in places for left in places]
        self.compare("a convolution", got, wanted)

    def check_sum(self, got: Numbers, size: int, what: str = "an all-reduce") -> None:
        self.compare(what, got, [size * value + size * (size - 1) / 2 for value in share(0)])
        self.outcome.summed = True


def share(rank: int) -> Numbers:
    """What one rank adds to the all-reduce."""
    return [float(index % 251 + rank + 1) for index in range(SUMMED)]


def say(mark: str, text: str) -> None:
    # One write keeps the line whole beside other ranks' output. A library may have left a line unfinished.
    os.write(1, f"\ngpuenv-{mark} {text}\n".encode(errors="replace"))


def check_torch(probe: Probe) -> None:
    torch = probe.load("torch")
    if not probe.uses_gpus(torch.version.cuda is not None):
        compute_with_torch(probe, torch, "cpu", 0)
        return
    # Unlike is_available(), this raises the real error.
    torch.cuda.init()
    probe.found_gpus(torch.cuda.device_count())
    if probe.gpus == 1:
        torch_rank(probe, torch, 0)
    else:
        run_torch_ranks(probe)


def compute_with_torch(probe: Probe, torch: Any, device: str, index: int) -> None:
    probe.compute_on(index)
    left, right, weights = (torch.tensor(matrix, device=device) for matrix in (LEFT, RIGHT, FILTER))
    probe.check_product((left @ right + 1).flatten().tolist())
    image, weights = left.reshape(1, 1, SIDE, SIDE), weights.reshape(1, 1, 3, 3)
    probe.check_convolution(torch.nn.functional.conv2d(image, weights).flatten().tolist())


def torch_rank(probe: Probe, torch: Any, rank: int) -> None:
    torch.cuda.set_device(rank)
    # This is where PyTorch refuses a cuDNN that is older than its own.
    torch.backends.cudnn.version()
    compute_with_torch(probe, torch, f"cuda:{rank}", rank)
    distributed = importlib.import_module("torch.distributed")
    if not (distributed.is_available() and distributed.is_nccl_available()):
        probe.outcome.remark = "it is built without NCCL, so no all-reduce ran"
        return
    probe.begin(f"summing with NCCL on GPU {rank}")
    # The ranks meet through a file, so nothing listens on a port for them.
    meeting = "file://" + os.path.abspath("meeting")
    distributed.init_process_group("nccl", init_method=meeting, rank=rank, world_size=probe.gpus)
    values = torch.tensor(share(rank), device=f"cuda:{rank}")
    distributed.all_reduce(values)
    probe.check_sum(values.tolist(), probe.gpus)
    distributed.destroy_process_group()


def run_torch_ranks(probe: Probe) -> None:
    """Starts one process for each GPU, as jobs do. The first to fail ends the wait, since the others would hang."""
    waiting = {
        rank: subprocess.Popen([sys.executable, SCRIPT, "rank", str(rank), str(probe.gpus)])
        for rank in range(probe.gpus)
    }
    while waiting:
        time.sleep(0.05)
        for rank, process in list(waiting.items()):
            if process.poll() is None:
                continue
            del waiting[rank]
            probe.step = f"waiting for GPU {rank}"
            if not os.path.exists(f"rank-{rank}"):
                code = process.returncode
                raise Fault(
                    f"its process was ended by signal {-code}" if code < 0 else f"its process exited with {code}"
                )
            with open(f"rank-{rank}", encoding="utf-8") as file:
                result = json.load(file)
            if result["error"]:
                probe.step = result["step"]
                raise Fault(result["error"])
            vars(probe.outcome).update(result["outcome"])


def check_jax(probe: Probe) -> None:
    jax, numpy = probe.load("jax"), probe.load("numpy")
    if probe.uses_gpus(has_jax_plugin()):
        devices = jax.devices("cuda")
        probe.found_gpus(len(devices))
        devices = devices[: probe.gpus]
    else:
        jax.config.update("jax_platforms", "cpu")
        devices = jax.devices("cpu")
    for index, device in enumerate(devices):
        probe.compute_on(index)
        left, right, weights = (jax.device_put(numpy.float32(matrix), device) for matrix in (LEFT, RIGHT, FILTER))
        probe.check_product(jax.jit(lambda a, b: a @ b + 1)(left, right).ravel().tolist())
        image, weights = left.reshape(1, 1, SIDE, SIDE), weights.reshape(1, 1, 3, 3)
        probe.check_convolution(jax.lax.conv(image, weights, (1, 1), "VALID").ravel().tolist())
    probe.begin("summing with psum")

    def summed(values: Any) -> Any:
        return jax.lax.psum(values, "ranks")

    if hasattr(jax, "shard_map"):
        mesh, split = jax.sharding.Mesh(numpy.array(devices), ("ranks",)), jax.sharding.PartitionSpec("ranks")
        on_all = jax.jit(jax.shard_map(summed, mesh=mesh, in_specs=split, out_specs=split))
    else:
        on_all = jax.pmap(summed, "ranks", devices=devices)
    for values in on_all(numpy.float32([share(rank) for rank in range(len(devices))])).tolist():
        probe.check_sum(values, len(devices))


def has_jax_plugin() -> bool:
    """Before there were plugins, jaxlib itself came in a build for CUDA."""
    is_plugin = any(module.name.startswith("jax_cuda") for module in pkgutil.iter_modules())
    package = importlib.import_module("jaxlib")
    return is_plugin or any(glob.glob(os.path.join(glob.escape(path), "cuda", "*.so")) for path in package.__path__)


def check_cupy(probe: Probe) -> None:
    cupy = probe.load("cupy")
    if not probe.uses_gpus(not cupy.cuda.runtime.is_hip):
        return
    probe.found_gpus(cupy.cuda.runtime.getDeviceCount())
    shares = []
    for index in range(probe.gpus):
        probe.compute_on(index)
        with cupy.cuda.Device(index):
            left, right = (cupy.array(matrix, dtype="float32") for matrix in (LEFT, RIGHT))
            probe.check_product((left @ right + 1).ravel().tolist())
            shares.append(cupy.array(share(index), dtype="float32"))
    probe.begin("summing with NCCL")
    # NCCL is optional for CuPy, and each release has its own way to say that it is missing.
    try:
        nccl = importlib.import_module("cupy.cuda.nccl")
        nccl.get_version()
    except (ImportError, AttributeError, OSError, RuntimeError):
        probe.outcome.remark = "it finds no NCCL, so no all-reduce ran"
        return
    communicators = nccl.NcclCommunicator.initAll(list(range(probe.gpus)))
    nccl.groupStart()
    for communicator, values in zip(communicators, shares):
        communicator.allReduce(values.data.ptr, values.data.ptr, SUMMED, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, 0)
    nccl.groupEnd()
    for index, values in enumerate(shares):
        with cupy.cuda.Device(index) as device:
            device.synchronize()
            probe.check_sum(values.tolist(), probe.gpus)


def check_tensorflow(probe: Probe) -> None:
    tensorflow = probe.load("tensorflow")
    devices = ["/CPU:0"]
    if probe.uses_gpus(tensorflow.test.is_built_with_cuda()):
        probe.found_gpus(len(tensorflow.config.list_physical_devices("GPU")))
        devices = [f"/GPU:{index}" for index in range(probe.gpus)]
    # Otherwise it would quietly use the CPU for whatever the GPU can't run.
    tensorflow.config.set_soft_device_placement(False)
    for index, device in enumerate(devices):
        probe.compute_on(index)
        with tensorflow.device(device):
            left, right, weights = (tensorflow.constant(matrix) for matrix in (LEFT, RIGHT, FILTER))
            probe.check_product((left @ right + 1).numpy().ravel().tolist())
            image, weights = tensorflow.reshape(left, [1, SIDE, SIDE, 1]), tensorflow.reshape(weights, [3, 3, 1, 1])
            probe.check_convolution(tensorflow.nn.conv2d(image, weights, 1, "VALID").numpy().ravel().tolist())


def check_onnxruntime(probe: Probe) -> None:
    runtime, numpy = probe.load("onnxruntime"), probe.load("numpy")
    cuda = "CUDAExecutionProvider"
    providers: List[Any] = ["CPUExecutionProvider"]
    if probe.uses_gpus(cuda in runtime.get_available_providers()):
        probe.found_gpus(probe.gpus)
        providers = [(cuda, {"device_id": index}) for index in range(probe.gpus)]
        # Its makers' way to find the libraries of NVIDIA's wheels. Programs that import PyTorch first don't need it.
        if hasattr(runtime, "preload_dlls"):
            runtime.preload_dlls()
    left, right, weights = (numpy.float32([[matrix]]) for matrix in (LEFT, RIGHT, FILTER))
    for index, provider in enumerate(providers):
        probe.compute_on(index)
        session = runtime.InferenceSession(onnx_model(), providers=[provider])
        session.disable_fallback()
        if probe.outcome.gpus and cuda not in session.get_providers():
            raise Fault("its CUDA provider did not start, so it would use the CPU")
        inputs = {"left": left, "right": right, "filter": weights, "one": numpy.float32([[[[1]]]])}
        product, convolution = session.run(None, inputs)
        probe.check_product(product.ravel().tolist())
        probe.check_convolution(convolution.ravel().tolist())


def onnx_model() -> bytes:
    """A ModelProto, written out by the field numbers of onnx.proto because the onnx package may not be installed."""

    def varint(number: int) -> bytes:
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    def whole(field: int, number: int) -> bytes:
        return varint(field << 3) + varint(number)

    def nested(field: int, content: bytes) -> bytes:
        return varint(field << 3 | 2) + varint(len(content)) + content

    def node(operator: bytes, first: bytes, second: bytes, output: bytes) -> bytes:
        return nested(1, nested(1, first) + nested(1, second) + nested(2, output) + nested(4, operator))

    def tensor(field: int, name: bytes, side: int) -> bytes:
        shape = b"".join(nested(1, whole(1, length)) for length in (1, 1, side, side))
        return nested(field, nested(1, name) + nested(2, nested(1, whole(1, 1) + nested(2, shape))))

    graph = [
        node(b"MatMul", b"left", b"right", b"bare"),
        node(b"Add", b"bare", b"one", b"product"),
        node(b"Conv", b"left", b"filter", b"convolution"),
        nested(2, b"gpuenv"),
        *(tensor(11, name, side) for name, side in [(b"left", SIDE), (b"right", SIDE), (b"filter", 3), (b"one", 1)]),
        *(tensor(12, name, side) for name, side in [(b"product", SIDE), (b"convolution", SIDE - 2)]),
    ]
    ir_version, operator_set = whole(1, 7), nested(8, whole(2, 13))
    return ir_version + nested(7, b"".join(graph)) + operator_set


def check_mpi4py(probe: Probe) -> None:
    probe.load("mpi4py")
    mpi = probe.load("mpi4py.MPI")
    world = mpi.COMM_WORLD
    probe.rank, probe.size = world.Get_rank(), world.Get_size()
    probe.begin("summing in host memory")
    values = (ctypes.c_float * SUMMED)(*share(probe.rank))
    world.Allreduce(mpi.IN_PLACE, [values, mpi.FLOAT])
    probe.check_sum(list(values), probe.size, "an all-reduce in host memory")
    if probe.gpus and is_cuda_aware(mpi):
        sum_in_gpu_memory(probe, mpi)
    elif probe.gpus:
        probe.outcome.remark = "its MPI is not CUDA-aware, so no GPU buffer was sent"
    mpi.Finalize()


def is_cuda_aware(mpi: Any) -> bool:
    """Open MPI and MPICH both have this function. The loader finds it in the libraries that the module links."""
    library = ctypes.CDLL(mpi.__file__)
    query = getattr(library, "MPIX_Query_cuda_support", None)
    return bool(query and query()) and not is_turned_off(library, b"opal_cuda_support")


def is_turned_off(library: Any, setting: bytes) -> bool:
    """Open MPI 4 claims CUDA support even where a setting disables it, as conda-forge's does by default."""
    level, index, count, value = (ctypes.c_int() for _ in range(4))
    handle = ctypes.c_void_p()
    if library.MPI_T_init_thread(0, ctypes.byref(level)):
        return False
    error = (
        library.MPI_T_cvar_get_index(setting, ctypes.byref(index))
        or library.MPI_T_cvar_handle_alloc(index, None, ctypes.byref(handle), ctypes.byref(count))
        or library.MPI_T_cvar_read(handle, ctypes.byref(value))
    )
    library.MPI_T_finalize()
    return not error and not value.value


def sum_in_gpu_memory(probe: Probe, mpi: Any) -> None:
    """The buffer comes from the driver itself, so that no other framework is needed."""
    index = probe.rank % probe.gpus
    probe.begin(f"summing on GPU {index}")
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: Any) -> None:
        code = getattr(driver, function)(*arguments)
        if code:
            raise Fault(f"{function} gave CUDA error {code}")

    values = (ctypes.c_float * SUMMED)(*share(probe.rank))
    length = ctypes.c_size_t(ctypes.sizeof(values))
    device, context, address = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), index)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(address), length)
    call("cuMemcpyHtoD_v2", address, values, length)
    call("cuCtxSynchronize")
    buffer = mpi.memory.fromaddress(address.value, length.value)
    mpi.COMM_WORLD.Allreduce(mpi.IN_PLACE, [buffer, mpi.FLOAT])
    call("cuMemcpyDtoH_v2", values, address, length)
    probe.check_sum(list(values), probe.size, "one in GPU memory")
    probe.outcome.gpus = min(probe.gpus, probe.size)


CHECKS: Dict[str, Callable[[Probe], None]] = {
    "torch": check_torch,
    "jax": check_jax,
    "cupy": check_cupy,
    "tensorflow": check_tensorflow,
    "onnxruntime": check_onnxruntime,
    "mpi4py": check_mpi4py,
}


def attempt(work: Callable[[], object]) -> Optional[str]:
    """Runs `work`, and returns its error on one line. The errors that led to it go to standard error."""
    try:
        work()
    except Fault as fault:
        return str(fault)
    except BaseException as error:  # noqa: BLE001 - a framework may raise anything, and some call exit().
        chain: List[BaseException] = []
        cause: Optional[BaseException] = error
        while cause is not None and cause not in chain:
            chain.insert(0, cause)
            cause = cause.__cause__ or cause.__context__
        texts = ["".join(traceback.format_exception_only(type(one), one)) for one in chain]
        sys.stderr.write("".join(texts))
        return texts[-1].strip().splitlines()[0][:400]
    return None


def is_installed(module: str, distributions: List[str]) -> bool:
    """A bare directory counts only beside a record of its package, which is then damaged."""
    found = importlib.util.find_spec(module)
    if found is None or found.has_location:
        return found is not None
    sites = [glob.escape(os.path.dirname(path)) for path in found.submodule_search_locations or []]
    records = [name.replace("-", "_") + "-*.dist-info" for name in distributions]
    return any(glob.glob(os.path.join(site, record)) for site in sites for record in records)


def main(mode: str, *arguments: str) -> int:
    if mode == "find":
        for module, _, distributions in (argument.partition("=") for argument in arguments):
            if is_installed(module, distributions.split(",")):
                say("module", module)
        return 0
    probe = Probe(int(arguments[1]))
    if mode == "rank":
        probe.outcome.gpus = probe.gpus
        error = attempt(lambda: torch_rank(probe, probe.load("torch"), int(arguments[0])))
        with open("rank-" + arguments[0], "w", encoding="utf-8") as file:
            json.dump({"outcome": vars(probe.outcome), "error": error, "step": probe.step}, file)
        return 0
    check = CHECKS.get(arguments[0])
    error = attempt(lambda: check(probe) if check else probe.load(arguments[0]))
    result = f"fail {error} (while {probe.step})" if error else "ok " + json.dumps(vars(probe.outcome))
    say("rank", f"{probe.rank} {probe.size} {os.uname().nodename} {result}")
    return 1 if error else 0


if __name__ == "__main__":
    # Whatever a framework writes or imports relative to the working directory must not touch the user's.
    os.chdir(os.path.dirname(SCRIPT))
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    # After a failure, the frameworks' exit handlers can wait for ever for other ranks.
    os._exit(status)
