import subprocess


def certificate(folder, name="test", names="IP:127.0.0.1"):
    """Makes a self-signed certificate for `names`, and gives its path and its key's."""
    public, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={names}"]
    files = ["-keyout", key, "-out", public]
    subprocess.run([*command.split(), *subject, *files], check=True, capture_output=True)
    return public, key
