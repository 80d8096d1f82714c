"""One recorded program after another. To record a large model again takes far longer than to join two programs."""

from dataclasses import replace

import numpy as np

from bayessem.kernels.program import Op, Program


def composed(first: Program, second: Program) -> Program:
    """Return the program that gives the outputs of `first` to `second` as its inputs.

    If `first` has one output more, as a log Jacobian is, that is added to the first output of `second`.
    """
    constants = np.concatenate([first.constants, second.constants, [1.0]])
    first_constants_end, constants_end = first.inputs + len(first.constants), first.inputs + len(constants)
    first_code_end = constants_end + len(first.code)
    # Where each program's registers are in the whole.
    of_first = np.concatenate([np.arange(first_constants_end), np.arange(constants_end, first_code_end)])
    of_second = np.concatenate(
        [
            of_first[first.outputs[: second.inputs]],
            first_constants_end + np.arange(len(second.constants)),
            first_code_end + np.arange(len(second.code)),
        ]
    )
    code = np.vstack([first.code, second.code])
    code[:, 1:] = np.vstack([of_first[first.code[:, 1:]], of_second[second.code[:, 1:]]])
    whole = Program(first.inputs, constants, code, of_second[second.outputs].astype(np.uint32))
    if len(first.outputs) == second.inputs:
        return whole
    one, outputs = constants_end - 1, whole.outputs.copy()
    addition = np.array([Op.MULTIPLY_ADD, of_first[first.outputs[-1]], one, outputs[0]], dtype=np.uint32)
    outputs[0] = constants_end + len(code)
    return replace(whole, code=np.vstack([code, addition]), outputs=outputs)
