# shellcheck shell=bash source-path=SCRIPTDIR
# The scenarios of `cargo xtask e2e deb`.

cd /payload/guest || exit
. ./checks.sh
. ./manual.sh
. ./podman.sh

# The functions that run after `install`, in order.
# shellcheck disable=SC2034 # xtask reads it.
SCENARIOS=(refusal service rootless_engine upgrade removal manual)

POLICIES=/etc/readguard/policies
STREAM_PAGEMAP=(dd if=/proc/self/pagemap of=/dev/null bs=64k count=64)

diagnose() {
    systemctl status --no-pager readguard
    journalctl --no-pager --lines=30 --unit=readguard
}

as_nobody() { setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"; }
main_pid() { systemctl show --property=MainPID --value readguard; }
in_kernel() { bpftool --json prog | jq '[.[] | select(.type == "lsm" or .type == "tracing")] | length'; }
pins() { find /sys/fs/bpf -path '*readguard*' -type f | wc -l; }
outcomes() { grep -cx "$1" /results/upgrade.version; }
refused_more_than() { (($(outcomes refused) > $1)); }

install() {
    in_kernel >/run/programs-before
    check "the host has no BPF filesystem" remove_bpffs
    check "the package installs" dpkg --install /payload/current/*.deb
    check "the service is enabled" systemctl is-enabled readguard
    check "the service is running" systemctl is-active readguard
    check "it has proven a denial" prints '"verified": ?true' readguard status --output json
    check "its pins are on the host" test "$(pins)" -gt 0
    check "the man page is there" test -s /usr/share/man/man1/readguard.1.gz
}

refusal() {
    check "an untagged user streams pagemap" as_nobody "${STREAM_PAGEMAP[@]}"
    check "a tagged one gets EFBIG, with no privilege" \
        prints 'File too large' as_nobody readguard exec -- "${STREAM_PAGEMAP[@]}"
    check "the journal has the event" within 20 prints pagemap journalctl --unit=readguard
    check "and so has the log" prints 'default/pagemap' readguard report /var/log/readguard/events.jsonl
    check "the service reloads" systemctl reload readguard
}

service() {
    cp /bin/sleep /usr/local/bin/claude
    as_nobody /usr/local/bin/claude 9999 &
    local agent=$!
    check "ps shows an agent that is unguarded" within 20 prints 'UNGUARDED.*claude' readguard ps
    check "one command enables the policy" ln -s /usr/share/readguard/coding-agents.yaml $POLICIES
    check "the running agent is guarded" within 30 prints ' guarded .*claude' readguard ps
    pkill -P $agent
    kill $agent

    echo 'READGUARD_FLAGS="--metrics 127.0.0.1:9464"' >>/etc/default/readguard
    printf '# apiVersion: readguard.dev/v1alpha1\n# kind: ReadPolicy\n' >$POLICIES/off.yaml
    check "the service starts beside a file of comments" systemctl restart readguard
    check "it has taken the further flags" prints readguard_paused curl -s 127.0.0.1:9464/metrics
    rm $POLICIES/{off,coding-agents}.yaml

    check "a pause is given an end" readguard pause --for 3s
    check "the journal has its end" within 30 prints resumed journalctl --unit=readguard
    check "the group adm reads the log" prints '"resume"' \
        setpriv --reuid=nobody --regid=adm --clear-groups cat /var/log/readguard/events.jsonl
    check "other users do not" prints 'Permission denied' as_nobody cat /var/log/readguard/events.jsonl
}

rootless_engine() {
    cp /etc/default/readguard /run/flags
    check "Podman starts" start_podman
    printf 'DOCKER_HOST=%s\nREADGUARD_FLAGS=--docker\n' $PODMAN >>/etc/default/readguard
    check "the service restarts" systemctl restart readguard
    check "it reaches the user's socket" within 120 readguard status --healthy
    check "a labelled container gets EFBIG" prints 'File too large' \
        podman_run --label readguard.dev/tag=agent workload:e2e "${STREAM_PAGEMAP[@]}"
    check "an unlabelled one does not" podman_run workload:e2e "${STREAM_PAGEMAP[@]}"
    mv /run/flags /etc/default/readguard
    check "the service restarts without it" systemctl restart readguard
}

upgrade() {
    cat >$POLICIES/upgrade.yaml <<'YAML'
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: { name: upgrade }
spec:
  workloads: [{ tag: upgrade }]
  rules: [{ name: version, paths: [/proc/version], action: deny }]
YAML
    echo '# edited' >>$POLICIES/default.yaml
    check "an untagged process reads the file" cat /proc/version
    check "a new policy file takes effect" \
        within 30 prints 'Permission denied' readguard exec --tag upgrade -- cat /proc/version

    mkdir -p /results
    # With no pause between tries, unlike reader.sh: a gap would last only milliseconds.
    # shellcheck disable=SC2016
    readguard exec --tag upgrade -- sh -c 'until [ -e /results/stop ]; do
        if true </proc/version; then echo allowed; else echo refused; fi 2>&-
    done' >/results/upgrade.version 2>/dev/null &
    check "a reader is being refused" within 30 refused_more_than 0

    local old_pid programs
    # A guard's first `status` loads one more program.
    readguard status >/dev/null
    old_pid=$(main_pid) programs=$(in_kernel)
    check "the next version installs" dpkg --install /payload/next/*.deb
    check "the service is running" systemctl is-active readguard
    check "it is a new process" test "$(main_pid)" != "$old_pid"
    check "the reader is still being refused" within 30 refused_more_than "$(outcomes refused)"
    touch /results/stop
    wait
    check "none of $(outcomes refused) tries got through" equal "$(outcomes allowed)" 0
    readguard status >/dev/null
    check "the old programs are gone" within 20 prints "^$programs$" in_kernel
    check "the edited policy is kept" grep -q '# edited' $POLICIES/default.yaml
    rm $POLICIES/upgrade.yaml
}

removal() {
    check "something is pinned" test "$(pins)" -gt 0
    check "the package is removed" dpkg --remove readguard
    check "the service has stopped" prints '^inactive$' systemctl is-active readguard
    check "no program is left" within 20 prints "^$(</run/programs-before)$" in_kernel
    check "no pin is left" equal "$(pins)" 0
    check "the policy is kept" test -e $POLICIES/default.yaml
    check "the package is purged" dpkg --purge readguard
    check "no file is left" equal "$(find /etc /usr /var/lib /var/log -name '*readguard*')" ''
}

manual() {
    enter_clone || return
    mkdir -p target/dist ~/.claude && cp /payload/current/*.deb target/dist/
    echo 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/yes
    works service 'apt install'
    works service 'exec -- cat' 'File too large'
    works service 'ln -s'
    works service 'hook install'
    sed -n '/^apiVersion/,/^  include/p' /payload/docs/start/service.md >$POLICIES/my-agent.yaml
    cp /bin/sleep /usr/local/bin/my-agent
    my-agent 600 &
    works service 'status --pid' 'guarded by my-agent'
    kill $!
    typed service 'READGUARD_FLAGS="' && echo "READGUARD_FLAGS='$READGUARD_FLAGS'" >>/etc/default/readguard
    systemctl start docker
    works service 'systemctl restart'
    check "it has taken those flags" within 120 readguard status --healthy
    works service 'pause --for'
    works service 'hook uninstall'
    cp /usr/bin/readguard /run/readguard-binary
    works service 'apt purge'

    # From here on, it stands for a host that never had the package.
    rm -r /etc/readguard
    command install /run/readguard-binary /usr/bin/readguard
    command install -D -m 644 -t $POLICIES policies/default.yaml
    cp deploy/readguard.service /etc/systemd/system/
    works service 'enable --now'
    works service 'exec -- cat' 'capped /proc/[0-9]+/pagemap after 1 MiB'
    works service 'disable --now'
    check "no pin is left" equal "$(pins)" 0
}
