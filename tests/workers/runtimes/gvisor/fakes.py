"""A program that answers as some release of runsc would, and starts nothing."""


def fake_runsc(folder, version, flags=(), name="runsc"):
    folder.mkdir(exist_ok=True)
    listing = "".join(f"  -{flag}\n" for flag in flags)
    path = folder / "runsc"
    path.write_text(
        f"""#!/bin/sh
        [ "$1" = flags ] && echo '{listing}' >&2 && exit
        echo '{name} version {version}'
        """
    )
    path.chmod(0o755)
    return path
