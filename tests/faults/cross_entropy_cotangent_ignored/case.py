"""Softmax cross-entropy of each row of logits against an integer label, not reduced."""

import numpy as np

FAULT = "The backward kernel never multiplies by the incoming cotangent, so it is right only when that is all ones."
KIND = "gradient"
INPUTS = {
    "logits": {"shape": "rows classes", "dtype": "float32", "low": -50, "high": 50},
    "labels": {"shape": "rows", "dtype": "int32", "low": 0, "high": "classes"},
}
DIMS = {"rows": (1, 64), "classes": (2, 2048)}
WITNESS = {"rows": 5, "classes": 10}


def reference(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]


def forward(device, kernels, logits, labels):
    rows, classes = logits.shape
    loss = device.empty((rows,), logits.dtype)
    kernels["loss_forward"].launch((rows + 3) // 4, (32, 4), logits, labels, loss, rows, classes)
    return loss


def backward(device, kernels, logits, labels, grad_loss):
    rows, classes = logits.shape
    grad_logits = device.empty(logits.shape, logits.dtype)
    kernels["loss_backward"].launch((rows + 3) // 4, (32, 4), logits, labels, grad_loss, grad_logits, rows, classes)
    return grad_logits, None
