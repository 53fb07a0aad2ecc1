# Makes a sandbox look as E2B's do. Root runs it, with sudo.py in $sudo, and it is safe to repeat.
# It starts few programs, as every new sandbox waits for each.
set -eu
own=/var/lib/e2b
# Under this name, it does not keep an idle sandbox running, and `pkill python` spares it.
service=$own/passive-sudo

if [ ! -d $own ]; then
    # Each command is a login shell, which must keep the PATH of its image and its caller.
    set -- -e 's/^(\s*)(export )?PATH=/\1: PATH=/'
    accounts=$(grep -hv '^sandbox:' /etc/passwd /etc/group)
    if [ "${accounts#*[[:space:]]user:}" = "$accounts" ]; then
        id=1000
        while [ "${accounts#*:x:"$id":}" != "$accounts" ]; do id=$((id + 1)); done
        # After root, and so before `sandbox`, which may have the same number.
        set -- "$@" -e "/^root:.*:.*:.*:/a user:x:$id:$id::/home/user:/bin/bash"
        set -- "$@" -e "/^root:[^:]*:0:[^:]*$/a user:x:$id:"
        [ ! -f /etc/shadow ] || echo 'user:*:::::::' >> /etc/shadow
    fi
    : >> /etc/profile
    sed -i -E "$@" /etc/passwd /etc/group /etc/profile
    mkdir -p /home/user /code /usr/local/bin $own/sudo
    chown user: /home/user /code $own/sudo
fi

if [ ! -x $service ]; then
    # The system's own comes first, as one on PATH may be a version manager's script.
    if python=$(PATH=/usr/bin:/usr/local/bin:$PATH && command -v python3); then
        ln -sf "$python" $service
        printf '#!%s -IS\n%s' "$python" "$sudo" > /usr/local/bin/sudo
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
# If this fails, the sandbox is still of use, and `sudo` says that its service is not running.
[ ! -x $service ] || $service -IS /usr/local/bin/sudo --serve || true
