"""Runs pickled (model, inputs) requests from standard input. It needs only onnxruntime."""

import pickle
import sys

import onnxruntime


def serve_requests():
    while sys.stdin.buffer.peek():
        model, inputs = pickle.load(sys.stdin.buffer)
        try:
            response = onnxruntime.InferenceSession(model).run(None, inputs)
        except Exception as error:
            response = RuntimeError(str(error))
        pickle.dump(response, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests()
