"""A help desk's service: `uvicorn app:app`. With SHADOW=1 it answers first and grades afterwards."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, HTTPException
from openai import AsyncOpenAI
from policy import POLICY
from pydantic import BaseModel

import redraft

client = redraft.meter(AsyncOpenAI())


@redraft.guard(
    Path(__file__).with_name("suite.yaml"), shadow=os.environ.get("SHADOW") == "1", deadline=60, judge_share=0.2
)
async def answer(question: str, feedback: str = "") -> str:
    instructions = f"You answer a shop's customers in one short sentence, from this policy alone.\n{POLICY}"
    retry = f"\n\nYour last answer had these problems. Avoid them.\n{feedback}" if feedback else ""
    completion = await client.chat.completions.create(
        model="gpt-6.1-terra",
        max_completion_tokens=1000,
        messages=[{"role": "system", "content": instructions}, {"role": "user", "content": question + retry}],
    )
    return completion.choices[0].message.content or ""


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with redraft.loop_of(answer):  # finds mistakes at start-up, and stores the last requests at the end
        yield


app = FastAPI(lifespan=lifespan)


class Question(BaseModel):
    question: str


class Answer(BaseModel):
    text: str
    handed_over: bool = False


@app.post("/ask")
async def ask(asked: Question) -> Answer:
    try:
        return Answer(text=await answer(asked.question))
    except redraft.NotAccepted:
        return Answer(text="A colleague will get back to you.", handed_over=True)
    except redraft.HomeUnavailable:
        raise HTTPException(503, "Please try again in a moment.") from None
