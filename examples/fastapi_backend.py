"""A backend that has a model's code run through the gateway, and hears of its end by webhook.

It needs `fastapi`, `uvicorn`, `httpx2` and `standardwebhooks`, and nothing of Goldcage's.
docs/webhooks.md shows how to start it.
"""

import os
from typing import Annotated

import httpx2
from fastapi import Body, FastAPI, HTTPException, Request
from standardwebhooks import Webhook, WebhookVerificationError

OWN_URL = os.environ.get("OWN_URL", "http://127.0.0.1:8000")

app = FastAPI()
gateway = httpx2.AsyncClient(
    base_url=os.environ["GOLDCAGE_URL"],
    headers={"Authorization": f"Bearer {os.environ['GOLDCAGE_KEY']}"},
    timeout=30,
)
webhook = Webhook(os.environ["WEBHOOK_SECRET"])
answers: dict[str, dict[str, object]] = {}  # Your database.


def write_code(question: str) -> str:
    """A scripted model. Ask your own here."""
    return f"print({question.removeprefix('What is ').rstrip('?')})"


@app.post("/questions", status_code=202)
async def ask(question: Annotated[str, Body(embed=True)]) -> dict[str, str]:
    action = {"python": write_code(question), "webhook": f"{OWN_URL}/finished"}
    reply = await gateway.post("/v1/jobs", json=action)
    if reply.is_error:
        raise HTTPException(502, reply.json()["detail"])
    return {"id": reply.json()["id"]}


@app.post("/finished", status_code=204)
async def finished(request: Request) -> None:
    try:
        event = webhook.verify(await request.body(), dict(request.headers))
    except WebhookVerificationError:
        raise HTTPException(401) from None
    # If this fails, the webhook comes again. It may do so anyway, which does no harm here.
    job = (await gateway.get(f"/v1/jobs/{event['data']['job_id']}")).raise_for_status().json()
    answers[job["id"]] = {"status": job["status"], "answer": job["stdout"]}


@app.get("/answers/{job_id}")
async def answer(job_id: str) -> dict[str, object]:
    if job_id not in answers:
        raise HTTPException(404, "no answer yet")
    return answers[job_id]
