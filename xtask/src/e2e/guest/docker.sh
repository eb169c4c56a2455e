# shellcheck shell=bash source-path=SCRIPTDIR
# The scenarios of `cargo xtask e2e docker`.

cd /payload/guest || exit
. ./checks.sh
. ./manual.sh
. ./node.sh
. ./podman.sh

# The functions that run after `install`, in order.
# shellcheck disable=SC2034 # xtask reads it.
SCENARIOS=(refusal harms tasks sandbox unprivileged_exec first_read incident continuity uninstall
    manual rootless_podman)

LABEL=(--label readguard.dev/tag=agent)
GUARD=readguard-readguard-1

compose() { docker compose --file /payload/deploy/compose.yaml "$@"; }
run_once() { docker run --rm --network none --volume $RESULTS:/results "$@"; }
guard_events() { docker logs $GUARD 2>/dev/null; }
guard_is_ready() { docker exec $GUARD readguard status --container "${1:-agent}"; }

diagnose() {
    docker ps --all
    docker logs $GUARD 2>&1 >/dev/null | tail -n 20
    guard_events | tail -n 5
    journalctl --no-pager --lines=8
}

start_engine() {
    mkdir -p /etc/docker
    # Containers outlive the engine, so that its restart can be watched from one.
    echo '{"bridge": "none", "iptables": false, "live-restore": true,
        "runtimes": {"safe": {"path": "/payload/guest/safe.sh"}}}' >/etc/docker/daemon.json
    systemctl start docker || return
    for image in /payload/images/*.tar; do
        docker load --input "$image" || return
    done
}

install() {
    check "the engine starts, and loads the image" start_engine
    check "the services start" docker compose --file agents.compose.yaml up --detach
    check "without a guard, a labelled container reads the file" turns agent.version allowed 60
    remember_kernel

    check "the host has no BPF filesystem" remove_bpffs
    check "docker compose up" compose up --detach --wait
    check "by default, the labelled container is guarded" \
        prints 'File too large' docker exec agent "${STREAM_PAGEMAP[@]}"
    READGUARD_POLICIES=$PWD/docker-policies.yaml \
        check "docker compose up, with other policies" compose up --detach --wait
    check "they take effect" turns agent.version refused
}

refusal() {
    check "a labelled container that streams pagemap gets EFBIG" prints 'File too large' \
        run_once --name streamer "${LABEL[@]}" workload:e2e "${STREAM_PAGEMAP[@]}"
    check "an unlabelled one streams it" run_once workload:e2e "${STREAM_PAGEMAP[@]}"
    check "the event names the container and the rule" \
        within 10 prints '"rule":"pagemap".*"name":"streamer"' guard_events
    check "a container selected by name starts under strict, and is refused pagemap" \
        prints 'pagemap.*Permission denied' \
        run_once --name untrusted-1 workload:e2e cat /proc/self/pagemap
    check "the unlabelled reader is untouched" stays bystander.version allowed 1
}

all_guard_output() {
    docker logs $GUARD
    docker exec $GUARD readguard status --output json
    docker exec $GUARD readguard events --recent
}

tasks() {
    local task
    for task in first second; do
        # The shell lingers, because a task is read from the process that was refused.
        docker exec --env AGENT_TASK_ID=$task --env TOKEN=secret-of-the-task agent \
            sh -c 'true </proc/version; sleep 5; true' 2>/dev/null &
    done
    wait
    for task in first second; do
        check "an event names the task '$task'" within 10 prints "\"task\":\"$task\"" guard_events
    done
    check "no other environment value is shown" \
        equal "$(all_guard_output 2>&1 | grep -c secret-of)" 0
}

sandbox() {
    check "a labelled container starts under gVisor" docker run --detach --network none \
        --runtime safe --name sandboxed "${LABEL[@]}" workload:e2e
    check "it reads the denied file" docker exec sandboxed cat /proc/version
    check "status says at once that it is not guarded" prints workload.sandboxed guard_is_ready sandboxed
    check "and the log soon after" within 60 prints 'sandboxed is selected but NOT guarded.*gVisor' docker logs $GUARD
    check "an ordinary container is guarded" guard_is_ready
    docker rm --force sandboxed >/dev/null
}

# plain USER COMMAND...: in an unlabelled container that has the binary, and nothing but defaults.
plain() {
    run_once --user "$1" --volume /payload/bin/readguard:/bin/readguard:ro workload:e2e "${@:2}"
}

unprivileged_exec() {
    check "the container has Docker's seccomp profile" \
        prints '^Seccomp:.2' plain 1000 cat /proc/self/status
    check "unguarded, it streams pagemap" plain 1000 "${STREAM_PAGEMAP[@]}"
    local long=(dd if=/proc/self/pagemap of=/dev/null bs=64k count=8192)
    check "the container's root gets the watch engine" \
        prints 'with the watch engine' plain 0 readguard exec -- readguard status
    check "as a user, the stream gets EFBIG" \
        prints 'File too large' plain 1000 readguard exec -- "${long[@]}"
    check "as the container's root, its event names the rule" \
        prints 'capped /proc/[0-9]+/pagemap.*rule .pagemap' plain 0 readguard exec -- "${long[@]}"
    check "a nested exec is guarded too" prints 'capped.*task inner' \
        plain 1000 readguard exec -- readguard exec --task inner -- "${long[@]}"
    check "the seccomp engine keeps the limit to the byte" prints 'after 1 MiB' \
        plain 1000 readguard exec --engine seccomp -- "${STREAM_PAGEMAP[@]}"
}

harms() {
    # shellcheck disable=SC2016
    local limit=(--memory 300m) hoard=(sh -c 'cat /dev/zero | tail >/dev/null; echo ended with $?')
    local exec=(--user 1000 --volume /payload/bin/readguard:/bin/readguard:ro workload:e2e readguard exec --)
    check "unguarded, a pipeline that keeps /dev/zero is killed at its memory limit" \
        prints 'ended with 137' run_once "${limit[@]}" workload:e2e "${hoard[@]}"
    check "in a labelled container, it gets EFBIG" prints 'File too large' \
        run_once "${limit[@]}" "${LABEL[@]}" workload:e2e "${hoard[@]}"
    check "the event names the container's cgroup" \
        within 10 prints '"resource":"memory","place":"[^"]*docker' guard_events
    check "a volume is not filled" prints 'File too large' \
        run_once --tmpfs /small:size=96m "${LABEL[@]}" workload:e2e cp /dev/zero /small/copy
    check "the event names the file" within 10 prints '"place":"/small/copy"' guard_events
    check "the watch engine finds the limit from inside" prints 'maxMemoryShare.*cgroup' \
        run_once "${limit[@]}" "${exec[@]}" "${hoard[@]}"
}

first_read() {
    local lane
    for lane in 1 2 3; do
        for run in {1..10}; do
            run_once --name "one-shot-$lane-$run" "${LABEL[@]}" workload:e2e sh -c "$FIRST_READ"
        done &
    done
    wait
    check "the first read of 30 containers is refused" first_reads_refused 30
}

# search CONTAINER: the agent's own search tool, from /, as root.
search() {
    docker exec "$1" sh -c 'echo a needle >/notes.txt
        exec /payload/python/bin/python /payload/guest/slow_clock.py /payload/search.py /'
}

search_events() { guard_events | grep -v '"path":"/proc/version"' | grep '"comm":"python"'; }

guarded_search_returns() {
    local before outcome events
    before=$(search_events | wc -l)
    outcome=$(search agent) || return
    events=$(search_events | tail -n "+$((before + 1))")
    echo "measured: grew by $(jq .grewMiB <<<"$outcome") MiB, $(wc -l <<<"$events") event lines"
    jq -e '.died == null and .grewMiB < 32 and any(.matches[]; . == "/notes.txt")' <<<"$outcome" &&
        grep -q '"rule":"pagemap"' <<<"$events" && (($(wc -l <<<"$events") < 50))
}

incident() {
    search bystander &
    check "guarded, the search returns its match" guarded_search_returns
    wait $!
    check "unguarded, it is killed at its memory limit" equal $? 137
    check "the container restarts" docker restart agent
    check "and the search returns again" guarded_search_returns
}

continuity() {
    local from
    from=$(tries agent.version)
    check "the guard is killed" docker kill $GUARD
    check "nothing gets through without it" stays agent.version refused "$from"
    check "it starts again" docker start $GUARD
    check "and is ready" within 120 guard_is_ready
    check "the engine stops" systemctl stop docker.socket docker
    rm -f /run/docker.sock
    check "and starts on a new socket" systemctl start docker
    check "the guard finds a container started afterwards" docker run --detach --network none \
        --name latecomer "${LABEL[@]}" workload:e2e
    check "and guards it" within 60 guard_is_ready latecomer
    check "nothing got through" stays agent.version refused "$from"
    check "the unlabelled reader was never refused" stays bystander.version allowed 1
}

uninstall() {
    check "docker compose down" compose down
    check "leaves the programs in force" stays agent.version refused "$(tries agent.version)"
    check "unload" compose run --rm readguard unload
    check "frees the reader" turns agent.version allowed
    check "no program, map or pin is left" within 20 kernel_is_clean
}

manual() {
    ! docker container inspect $GUARD &>/dev/null || uninstall
    docker tag workload:e2e busybox
    enter_clone && cd deploy || return
    works docker 'compose up'
    works docker 'docker run' 'File too large'
    works docker 'compose logs' '"rule":"pagemap"'
    works docker 'compose exec' '^state +running'
    works docker 'readguard pause'
    works docker 'compose exec' '^state +PAUSED'
    check resume docker compose run --rm readguard resume
    works docker '# upgrade'
    cd .. || return
    typed audit 'compose.yaml logs' >audit.jsonl
    works audit 'exec -T' 'default/pagemap'
    cd deploy || return
    works docker '# uninstall'
    check "no program, map or pin is left" within 20 kernel_is_clean
}

# A rootless engine cannot run the guard's container, so the guard runs on the host.
rootless_podman() {
    ! docker container inspect $GUARD &>/dev/null || uninstall
    check "Podman starts" start_podman
    systemd-run --quiet --unit=guard --setenv=DOCKER_HOST=$PODMAN \
        /payload/bin/readguard run --docker --output=json
    check "the guard follows it" within 120 readguard status --healthy
    check "a labelled container that streams pagemap gets EFBIG" prints 'File too large' \
        podman_run --name streamer "${LABEL[@]}" workload:e2e "${STREAM_PAGEMAP[@]}"
    check "an unlabelled one streams it" podman_run workload:e2e "${STREAM_PAGEMAP[@]}"
    check "the event names the container and the rule" \
        within 10 prints '"rule":"pagemap".*"name":"streamer"' journalctl --unit=guard --output=cat
    check "a container is made for gVisor" as_user podman --runtime /usr/bin/runsc create \
        --network none --name sandboxed "${LABEL[@]}" workload:e2e
    check "Podman's own API gives it away" \
        within 20 prints 'workload.sandboxed' readguard status --container sandboxed
    systemctl stop guard
}
