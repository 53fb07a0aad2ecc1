# Makes a sandbox look as E2B's do. Root runs it, and it is safe to repeat.
# The function sudo_source, which prints sudo.py, is put before it.
set -eu
own=/var/lib/e2b

if [ ! -d $own ]; then
    if ! grep -q '^user:' /etc/passwd; then
        # `sandbox` gives up the number 1000 to it, by coming later in the files.
        id=1000
        while grep -v '^sandbox:' /etc/passwd /etc/group | grep -q ":x:$id:"; do id=$((id + 1)); done
        sed -i "1a user:x:$id:$id::/home/user:/bin/bash" /etc/passwd
        sed -i "1a user:x:$id:" /etc/group
        [ ! -f /etc/shadow ] || echo 'user:*:::::::' >> /etc/shadow
    fi
    mkdir -p /home/user /code /usr/local/bin $own/sudo
    chown user: /home/user $own/sudo
    chmod 700 $own/sudo
    chmod 777 /code
    # Each command is a login shell, which must keep the PATH of its image and its caller.
    [ ! -f /etc/profile ] || sed -i -E 's/^(\s*)(export )?PATH=/\1: PATH=/' /etc/profile
fi

if [ ! -x $own/sudod ]; then
    if python=$(command -v python3); then
        # Under this name, `pkill python` spares it.
        ln -sf "$python" $own/sudod
        { echo "#!$own/sudod -IS" && sudo_source; } > /usr/local/bin/sudo
    else
        cat > /usr/local/bin/sudo <<'END'
#!/bin/sh
[ "$(id -u)" = 0 ] || { echo "sudo: it needs python3 in the template" >&2 && exit 1; }
[ "$1" = -u ] || exec env "$@"
user=$2 && shift 2
exec su -s /bin/sh -c 'PATH=$0 exec "$@"' "$user" -- "$PATH" "$@"
END
    fi
    chmod 755 /usr/local/bin/sudo
fi
[ ! -x $own/sudod ] || /usr/local/bin/sudo --serve ||
    echo "sudo: it needs Python 3.7 or later" >&2
