from goldcage_core.audit import AuditEntry, reader, verifier
from goldcage_core.audit.settings import AuditSettings


def entry(number=0, **fields):
    usual = {"event": "began", "attempt": 1, "tenant": "default", "kind": "shell", "risk": "medium"}
    return AuditEntry(job_id=f"{number:024x}", digest="d" * 64, **usual | fields)


def lines(home):
    return list(reader.from_archives(AuditSettings.load().places(home)))


def verdict(home, checkpoint=None):
    return verifier.verify(lines(home), checkpoint)


def entries(home):
    found = []
    assert verifier.verify(lines(home), each=found.append).faults == []
    return found


def segments(home, place):
    return sorted((home / "audit" / place).glob("*/*.jsonl"))
