"""`pytest test_app.py`. It calls the model, and records its requests in the home."""

from app import app
from fastapi.testclient import TestClient


def test_it_answers_from_the_policy() -> None:
    with TestClient(app) as client:
        answer = client.post("/ask", json={"question": "Within how many days can I return goods?"}).json()
    assert not answer["handed_over"]
    assert "30" in answer["text"]
