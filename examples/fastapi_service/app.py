"""A web service that calls a published model. It needs only the client, and a token that can only call."""

import contextlib
import os
from typing import Annotated

import fastapi
import numpy as np
import pydantic

import offrun

Row = Annotated[list[Annotated[float, pydantic.Field(ge=-1e38, le=1e38)]], pydantic.Field(min_length=4, max_length=4)]


class Question(pydantic.BaseModel):
    rows: list[Row] = pydantic.Field(min_length=1, max_length=256)  # The model's max_batch_size.


@contextlib.asynccontextmanager
async def lifespan(app):
    # One client serves every request, and the server batches their calls. The token is in OFFRUN_TOKEN_FILE.
    async with offrun.aio.connect(os.environ["OFFRUN_SERVER"], timeout=10) as client:
        yield {"model": await client.model("sigmoid")}


app = fastapi.FastAPI(lifespan=lifespan)


@app.post("/score")
async def score(question: Question, request: fastapi.Request):
    try:
        outputs = await request.state.model(x=np.array(question.rows, np.float32))
    except (offrun.Unavailable, offrun.DeadlineExceeded, offrun.ResourceExhausted) as error:
        raise fastapi.HTTPException(503, "the model is not available; try again") from error
    return {"scores": outputs["y"].tolist()}
