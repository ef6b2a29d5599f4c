"""A router for support messages, which asks a model for the intent of each."""

import os
from pathlib import Path

import httpx

PROMPT = Path(__file__).with_name("prompt.txt").read_text("utf-8")
MODEL = os.environ.get("LLM_MODEL", "stand-in")
client = httpx.Client(base_url=os.environ.get("LLM_URL", "http://127.0.0.1:8768/v1"), timeout=60)


def route(message: str) -> str:
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": message}]
    response = client.post("/chat/completions", json={"model": MODEL, "messages": messages}).raise_for_status()
    return str(response.json()["choices"][0]["message"]["content"]).strip()
