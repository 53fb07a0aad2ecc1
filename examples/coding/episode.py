"""One coding episode: an image, a project, a dependency, an edit, its tests and its diff.

    GOLDCAGE_URL=... GOLDCAGE_KEY=... python episode.py FOLDER

docs/coding.md has the set-up. The mended project is saved in FOLDER.
"""

import sys
from pathlib import Path

from goldcage import Action, Client

HERE = Path(__file__).parent
MODULE = "releases/__init__.py"
WRONG = "max(list_versions())"
RIGHT = 'max(list_versions(), key=lambda version: [*map(int, version.split("."))])'


def main(saved: Path) -> None:
    with Client() as cage:
        image = cage.build_image("episode", HERE, profile="packages")
        with cage.session(image=image.name, user="root", cwd="/app", profile="packages") as session:

            def shell(script: str) -> str:
                result = session.run(Action.shell(script, timeout=300))
                print(f"$ {script}\n{result.stdout_text}{result.stderr_text}")
                return result.status

            session.upload(HERE / "project", "/app")
            shell("git init -q && git add -A && git commit -qm 'As it came'")
            shell("pip install -q -r requirements.txt")
            before = shell("scripts/test --tb=line")

            # Here a model would read the failure, and choose the edit.
            session.write(MODULE, session.read(MODULE).decode().replace(WRONG, RIGHT))

            after = shell("scripts/test")
            shell("git diff")
            session.download("/app", saved)
    print(f"The tests {before} before the edit, and {after} after it.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
