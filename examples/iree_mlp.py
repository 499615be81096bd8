"""Run an Equinox MLP in IREE, in an environment that has no JAX.

    python examples/iree_mlp.py export mlp          # needs pyjaxckpt and Equinox
    python -m venv iree && iree/bin/pip install iree-base-compiler iree-base-runtime numpy
    iree/bin/python examples/iree_mlp.py run mlp    # needs only those three

`export` saves the model with a program, and has `pyjaxckpt stablehlo` write that program out.
`run` compiles the module, passes the weights in the listed order, and compares with JAX's answer.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

BATCH = np.linspace(-1, 1, 32, dtype="float32").reshape(8, 4)


def export(folder):
    import equinox as eqx
    import jax

    import pyjaxckpt as ckpt

    def predict(model, x):
        return jax.vmap(model)(x)

    model = eqx.nn.MLP(4, 2, 32, depth=2, key=jax.random.key(0))
    path = folder.with_suffix(".jaxckpt")
    ckpt.save(path, model, programs={"predict": ckpt.program(predict, BATCH, shapes=("batch, _",))})
    command = ["stablehlo", path, "predict", "--size", f"batch={len(BATCH)}", "-o", folder]
    subprocess.run([sys.executable, "-m", "pyjaxckpt", *command], check=True)
    np.save(folder / "expected.npy", predict(model, BATCH))


def run(folder):
    from iree import compiler, runtime

    compiled = compiler.compile_file(
        str(folder / "module.mlir"),
        input_type="stablehlo",
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=host"],
    )
    module = runtime.load_vm_flatbuffer(compiled, driver="local-task")
    listed = json.loads((folder / "arguments.json").read_text())["arguments"]
    inputs = {"x": BATCH}
    arguments = [np.load(folder / a["file"]) if a["file"] else inputs[a["name"]] for a in listed]
    difference = np.abs(module.main(*arguments).to_host() - np.load(folder / "expected.npy")).max()
    print(f"IREE differs from JAX by at most {difference:.1e}")
    if not difference < 1e-5:
        sys.exit("That is more than rounding.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=["export", "run"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    (export if args.step == "export" else run)(args.folder)
