"""The MLP as a model for MLServer, whose adaptive batching has merged the rows already."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse

from benchmarks.serving.functions import batched_in_jax


class Mlp(MLModel):
    async def load(self) -> bool:
        self.run = batched_in_jax("mlp")
        return True

    async def predict(self, request: InferenceRequest) -> InferenceResponse:
        y = self.run(NumpyCodec.decode_input(request.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", y)])
