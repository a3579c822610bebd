//! What runs beside an agent for its tests: a Compose file's services, and what the setup starts.

mod definitions;

use indoc::{formatdoc, indoc};

use crate::support::engine::{self, docker, inspect};
use crate::support::postgres::{self, compose_lab};
use crate::support::{Lab, array, has, lacks};

const ONE_AGENT: &str = "agents: {script: {SCRIPTED}}\nretry: {times: 0}";

/// The names of the repo's containers and volumes that belong to services.
fn leftovers(lab: &Lab) -> String {
    let label = format!("--filter={}", lab.label());
    let role = "--filter=label=agentlab.role=service";
    let containers = docker(&["ps", "--all", "--format={{.Names}}", &label, role]).ok();
    containers + &docker(&["volume", "ls", "--quiet", &label, role]).ok()
}

/// A repo whose one service is `web`, with these settings.
fn with_service(settings: &str) -> Lab {
    let image = engine::tools_image();
    let compose = formatdoc! {"
        services:
          app: {{image: {image}}}
          web: {{image: {image}, {settings}}}
    "};
    compose_lab(&[("compose.yaml", &compose)], ONE_AGENT)
}

#[test]
#[ignore = "needs a Docker engine"]
fn postgresql_is_there_for_the_agent_and_the_checks_and_fresh_for_each() {
    let image = postgres::image();
    let compose = formatdoc! {"
        services:
          app:
            image: {image}
            environment: [PGHOST=db, PGUSER=postgres, 'PGPASSWORD=${{PASSWORD:-made-up}}']
            network_mode: service:db
          db:
            image: {image}
            env_file: db.env
            volumes: ['data:/var/lib/postgresql/data', './sql:/docker-entrypoint-initdb.d:ro']
            healthcheck: {{test: pg_isready -U postgres, interval: 5s}}
    "};
    // The health test passes during this sleep, when there is no table yet.
    let schema = "select pg_sleep(1); create table notes as select 'seeded' as note;";
    let files = [
        ("compose.yaml", compose.as_str()),
        ("db.env", "POSTGRES_PASSWORD=made-up\n"),
        ("sql/schema.sql", schema),
    ];
    let check = r#"checks: {fresh: 'test "$(psql -Atc "table notes")" = seeded'}"#;
    let lab = compose_lab(&files, &format!("{ONE_AGENT}\n{check}"));
    // Neither the host's environment nor a commit that is not approved reaches a service.
    let lab = lab.with_secrets(&[("PASSWORD", "from-the-host")]);
    lab.commit("sql/schema.sql", "create table notes (unapproved text);");
    let script = indoc! {r#"
        psql -qc "insert into notes values ('$AGENTLAB_TASK')"
        psql -h localhost -Atc 'table notes' >notes
    "#};
    lab.script("first", "", script);
    lab.script("second", "", script);

    lab.up_once();

    for id in ["first", "second"] {
        assert_eq!(lab.on_branch(id, "notes"), format!("seeded\n{id}"));
        has(lab.run(&["logs", id]).ok(), "check fresh passed");
    }
    assert_eq!(leftovers(&lab), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn what_the_setup_starts_lives_for_the_agent_and_the_checks_and_no_longer() {
    let config = formatdoc! {"
        workspace:
          image: {image}
          setup: |
            if pg_isready -h localhost; then exit 1; fi
            initdb -D ~/db -U postgres -A trust --no-sync >/dev/null
            pg_ctl -D ~/db -o '-k /tmp' --wait start
            psql -h localhost -U postgres -c 'create table notes (note text)'
        checks:
          a: sleep 999 & psql -h localhost -U postgres -c \"insert into notes values ('a')\"
          b: |
            if pgrep -x sleep; then exit 1; fi
            test $(psql -h localhost -U postgres -Atc 'table notes') = a
        {ONE_AGENT}
        ",
        image = postgres::image(),
    };
    let lab = Lab::empty().on_engine().set_up("", &config);
    // The server logs each error to the setup's output, which is far more than a pipe holds.
    let script = indoc! {r#"
        export PGHOST=localhost PGUSER=postgres
        yes 'select nothing;' | head -3000 | psql 2>/dev/null
        psql -qc "insert into notes values ('$AGENTLAB_TASK')"
        psql -Atc 'table notes' >notes
    "#};
    lab.script("first", "", script);
    lab.script("second", "", script);

    let daemon = lab.up();
    lab.wait_for("first", "review");
    lab.wait_for("second", "review");

    for id in ["first", "second"] {
        assert_eq!(lab.on_branch(id, "notes"), id);
        let log = lab.run(&["logs", id]).ok();
        has(&log, "check a passed");
        has(&log, "check b passed");
    }
    lacks(lab.exec("script", "ps -e").ok(), "postgres");
    drop(daemon);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_service_starts_after_what_it_depends_on_and_gets_nothing_of_the_host() {
    let image = engine::tools_image();
    let compose = formatdoc! {"
        services:
          app: {{image: {image}}}
          seed:
            build: {{context: seed, args: [WORD=built]}}
            entrypoint: cp /word /pages/word
            volumes: ['pages:/pages']
          web:
            image: {image}
            command: [sh, -c, 'cp /pages/word . && exec python3 /serve.py']
            working_dir: /tmp
            user: nobody
            depends_on: {{seed: {{condition: service_completed_successfully}}}}
            volumes: ['pages:/pages', './serve.py:/serve.py', '/made-up/folder:/host']
            privileged: true
            ports: ['8080:80']
    "};
    let server = indoc! {r#"
        import socket
        listener = socket.create_server(("", 80))
        while True:
            client = listener.accept()[0]
            client.recv(4096)
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + open("word", "rb").read())
            client.close()
    "#};
    let dockerfile = format!("FROM {image}\nARG WORD\nRUN echo $WORD >/word\n");
    let files = [
        ("compose.yaml", compose.as_str()),
        ("seed/Dockerfile", &dockerfile),
        ("serve.py", server),
    ];
    let lab = compose_lab(&files, ONE_AGENT);
    let script = indoc! {"
        curl -s http://web/ >page
        echo fetched
        until [ -e /home/agent/go ]; do sleep 0.1; done
    "};
    lab.script("fetch", "", script);
    let _daemon = lab.up();
    lab.wait_for_log("fetch", "fetched");

    let name = format!("{}.service.web", lab.container("script"));
    let web = inspect(&name);
    assert_eq!(web["HostConfig"]["Privileged"], false);
    assert!(web["HostConfig"]["PortBindings"].is_null(), "{web:#}");
    assert_eq!(array(&web["Mounts"]).len(), 1);
    assert_eq!(web["Mounts"][0]["Type"], "volume");
    assert_eq!(docker(&["exec", &name, "ls", "/sys/class/net"]).ok(), "lo");
    let change_hosts = docker(&["exec", "--user=0", &name, "touch", "/etc/hosts"]);
    has(change_hosts.stderr, "Read-only file system");

    lab.exec("script", "touch ~/go").ok();
    lab.wait_for("fetch", "review");
    assert_eq!(lab.on_branch("fetch", "page"), "built");
    let left_out = "web.privileged, web.volumes /made-up/folder";
    has(lab.run(&["logs", "fetch"]).ok(), left_out);
    assert_eq!(leftovers(&lab), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_service_that_fails_shows_its_last_lines_and_no_agent_is_started() {
    let lab = with_service("expose: [80], command: [sh, -c, 'echo one; echo two >&2; exit 3']");
    lab.script("exits", "", "echo the agent ran");
    lab.up_once();
    has(lab.expect("exits", "failed"), "service `web` exited with 3");
    let log = lab.run(&["logs", "exits"]).ok();
    has(&log, "web: one");
    has(&log, "web: two");
    lacks(&log, "the agent ran");

    let never_healthy = "healthcheck: {test: 'echo not yet; false', interval: 100ms}";
    let compose = lab.read("compose.yaml").replace("exit 3", "sleep 999");
    let compose = compose.replace("expose: [80]", never_healthy);
    lab.commit("compose.yaml", &compose);
    lab.approve(&["--trunk"]);
    lab.script("ails", "", "echo the agent ran");
    lab.up_once();
    let reason = lab.expect("ails", "failed");
    has(reason, "`web` was not healthy after 300ms: not yet");
    assert_eq!(leftovers(&lab), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn services_that_a_crash_left_are_removed_by_down_by_the_sweep_and_by_the_next_daemon() {
    let lab = with_service("command: sleep 999, volumes: ['data:/data']");
    let crash = |id: &str, point: &str| {
        lab.script(id, "", "touch out");
        assert_eq!(lab.up_until_crash(point).code, None);
        has(leftovers(&lab), ".service.web");
    };

    crash("down", "after service start#1");
    lab.run(&["down"]).ok();
    assert_eq!(leftovers(&lab), "");

    crash("sweep", "after service start#1");
    docker(&["kill", &lab.container("script")]).ok();
    has(lab.run(&["sweep"]).ok(), ".service.web");
    assert_eq!(leftovers(&lab), "");

    for id in ["before", "after"] {
        crash(id, &format!("{id} service start#1"));
        lab.up_once();
        lab.expect(id, "review");
        assert_eq!(leftovers(&lab), "");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_compose_file_is_checked_and_is_protected_wherever_it_is() {
    let lab = with_service("command: sleep 999, env_file: web.env");
    lab.commit("web.env", "A=1\n");
    lab.script(
        "edit",
        "",
        "echo '# More' | tee -a compose.yaml web.env other",
    );
    lab.up_once();
    let review = lab.json(&["review", "edit"]);
    let findings = array(&review["findings"]).iter();
    let paths: Vec<_> = findings.map(|finding| &finding["path"]).collect();
    assert_eq!(paths, ["compose.yaml", "web.env"]);

    let compose = lab.read("compose.yaml");
    let broken = compose.replace("env_file: web.env", "depends_on: [db]");
    lab.commit("compose.yaml", &broken);
    let checked = lab.run(&["check"]);
    assert_ne!(checked.code, Some(0));
    let report = checked.stdout + &checked.stderr;
    has(&report, "compose.yaml:3");
    has(&report, "there is no service `db`");
}

#[test]
#[ignore = "needs a Docker engine"]
fn services_that_write_more_than_the_disk_allows_are_removed_and_stop_the_run_or_the_check() {
    let image = engine::tools_image();
    // Neither its own files, nor a volume with a name, nor one without, passes the limit alone.
    let fill = indoc! {r#"
        import os, socket, time
        socket.create_server(("", 80)).accept()
        for folder in ["/own", "/named/private", "/unnamed/private"]:
            os.mkdir(folder, 0o700)
            open(folder + "/data", "wb").write(bytes(24 << 20))
            os.chown(folder, 999, 999)
        time.sleep(999)
    "#};
    let compose = formatdoc! {"
        services:
          app: {{image: {image}}}
          db:
            image: {image}
            command: python3 /fill.py
            expose: [80]
            volumes: ['data:/named', '/unnamed', './fill.py:/fill.py']
    "};
    let use_service = "curl -s db || true; sleep 999";
    let checks = format!("checks: {{fills: 'test -e light || exit 0; {use_service}'}}");
    let config = format!("agents: {{script: {{SCRIPTED}}}}\nworkspace: {{disk: 64m}}\n{checks}");
    let lab = compose_lab(&[("compose.yaml", &compose), ("fill.py", fill)], &config);
    lab.script("heavy", "", &format!("echo saved >work; {use_service}"));
    lab.script("light", "", "touch light");

    lab.up_once();

    let cause = "its services wrote more than their disk allows";
    has(lab.expect("heavy", "failed"), cause);
    assert_eq!(lab.history("heavy"), ["script request: failed"]);
    assert_eq!(lab.on_branch("heavy", "work"), "saved");
    let log = lab.run(&["logs", "light"]).ok();
    has(&log, cause);
    has(&log, "check fills failed");
    assert_eq!(leftovers(&lab), "");
    lacks(lab.exec("script", "ps -ef").ok(), "report-growth");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_service_with_restart_is_started_again_after_the_others_and_may_then_fail() {
    let image = engine::tools_image();
    let compose = formatdoc! {"
        services:
          app: {{image: {image}, depends_on: [worker]}}
          db:
            image: {image}
            command: sh -c 'until [ -e /data/tried ]; do sleep 0.1; done; touch /data/up; sleep 999'
            healthcheck: {{test: test -e /data/up}}
            volumes: ['data:/data']
          worker:
            image: {image}
            command: sh -c 'test -e /data/up && touch /ready && sleep 999; touch /data/tried; exit 1'
            healthcheck: {{test: test -e /ready}}
            volumes: ['data:/data']
            restart: unless-stopped
          broken: {{image: {image}, command: 'false', expose: [80], restart: always}}
    "};
    let lab = compose_lab(&[("compose.yaml", &compose)], ONE_AGENT);
    lab.script("work", "", "touch out");

    lab.up_once();

    lab.expect("work", "review");
    let log = lab.run(&["logs", "work"]).ok();
    has(&log, "the service worker has failed, and is started again");
    has(&log, "the service worker is ready");
    has(
        &log,
        "`broken` exited with 1, and the run goes on without it",
    );
    assert_eq!(leftovers(&lab), "");
}
