# shellcheck shell=sh disable=SC2016
# Serves one SSH connection inside a job, as the job's user. Takes a public key, and the script that becomes a command.

sshd=$(PATH=$PATH:/usr/sbin:/sbin:/usr/local/sbin && command -v sshd) && command -v ssh-keygen >/dev/null ||
    { echo "The job's node or image has no sshd. Install openssh-server there, or use jcs exec." >&2 && exit 1; }
files=$(mktemp -d /tmp/jcs-sshd.XXXXXX) || exit
trap 'rm -rf "$files"' EXIT
trap 'exit 1' HUP TERM
ssh-keygen -q -t ed25519 -N '' -f "$files/host" </dev/null >&2 || exit
echo "$1" >"$files/keys"
for sftp in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh "${sshd%/*}/../libexec"; do
    [ ! -x "$sftp/sftp-server" ] || break
done
# sshd gives a login the account's own variables and folder, so every command goes through `become` again.
printf '%s\n' "export JCS_SESSION=$JCS_SESSION" 'JCS_TERM=${SSH_TTY:+$TERM}' \
    '[ -z "$SSH_ORIGINAL_COMMAND" ] || set -- "$(command -v bash || echo sh)" -c "$SSH_ORIGINAL_COMMAND"' "$2" >"$files/run"
printf '%s\n' "HostKey $files/host" "AuthorizedKeysFile $files/keys" "ForceCommand sh $files/run" \
    "Subsystem sftp $sftp/sftp-server" 'AuthenticationMethods publickey' 'StrictModes no' 'PermitRootLogin yes' \
    'PrintMotd no' 'PermitUserRC no' 'LogLevel ERROR' >"$files/config"
[ "$(id -u)" != 0 ] || mkdir -p /run/sshd
"$sshd" -i -e -f "$files/config"
