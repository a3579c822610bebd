//! The daemon's image, installed with the chart as two replicas, and started by Compose.

use std::sync::OnceLock;

use indoc::formatdoc;
use serde_json::json;

use crate::standby::SHORT_LEASE;
use crate::support::cluster::{CHART, Namespace};
use crate::support::lab::plan_writer;
use crate::support::{Lab, has, wait_until};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
const IMAGE: &str = "localhost:15000/agentlab-daemon";

/// As the release builds it, from the programs under test.
fn build_image() {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| {
        let agentlab = env!("CARGO_BIN_EXE_agentlab");
        Lab::empty().on_engine().sh(&formatdoc! {"
            cp {agentlab} {agentlab}-guest {DEPLOY}/Dockerfile {DEPLOY}/start.sh .
            strip agentlab
            docker build --quiet --network=host --tag={IMAGE}:test .
            docker push --quiet {IMAGE}:test
        "});
    });
}

/// Gives the lab a remote that the image's user can write too. Returns its path.
fn shared_remote(lab: &Lab) -> String {
    let hub = lab.with_remote();
    lab.sh(&formatdoc! {"
        git config --global safe.directory {hub}
        git -C {hub} config core.sharedRepository 0666
        chown -R 1000 {hub}; chmod -R a+rwX {hub} ../production
    "});
    hub
}

fn engine_socket(lab: &Lab) -> String {
    lab.env["DOCKER_HOST"].replace("unix://", "")
}

fn do_the_main_job(lab: &Lab, id: &str) {
    lab.push_script(id, &plan_writer(id, &format!("echo {id} >>/srv/log")));
    lab.wait_for(id, "review");
    lab.approve(&[id]);
    lab.wait_for(id, "done");
}

#[test]
#[ignore = "needs a cluster"]
fn the_chart_does_the_main_job_and_its_standby_goes_on_when_the_working_pod_is_deleted() {
    build_image();
    let work = Namespace::new();
    let home = Namespace::new();
    let lab = work.lab(&format!("{SHORT_LEASE}{}", super::SCRIPT_AND_PRODUCTION));
    lab.sh("sed -i 's,kubernetes://test/,kubernetes://in-cluster/,g' .agentlab/config.yaml");
    lab.git(&[
        "commit",
        "--quiet",
        "--all",
        "--message=Run inside the cluster",
    ]);
    lab.approve(&["--trunk"]);
    let hub = shared_remote(&lab);
    let socket = engine_socket(&lab);
    let socket_group: u32 = lab.sh(&format!("stat -Lc %g {socket}")).parse().unwrap();
    let values = json!({
        "image": {"repository": IMAGE, "tag": "test"},
        "repo": {"url": "/hub.git", "root": lab.json(&["audit"])["root"]},
        "builder": {"host": "unix:///engine.sock"},
        "workNamespaces": [work.name],
        "replicas": 2,
        "persistence": {"storageClass": home.name},
        "supplementalGroups": [socket_group],
        "extraVolumes": [
            {"name": "hub", "hostPath": {"path": hub}},
            {"name": "engine", "hostPath": {"path": socket}},
        ],
        "extraVolumeMounts": [
            {"name": "hub", "mountPath": "/hub.git"},
            {"name": "engine", "mountPath": "/engine.sock"},
        ],
    });
    let file = lab.beside("values.json");
    std::fs::write(&file, values.to_string()).unwrap();
    let values = format!("--values={}", file.display());
    home.helm(&["install", "ops", CHART, &values]).ok();

    let ready_pods = || {
        let ready = "--output=jsonpath={.items[?(@.status.containerStatuses[0].ready==true)].metadata.name}";
        home.kubectl(&["get", "pods", ready]).ok()
    };
    wait_until("one pod works, and the other stands by", || {
        let logs = ["ops-0", "ops-1"].map(|pod| home.kubectl(&["logs", pod]).stdout);
        !ready_pods().is_empty() && logs.concat().contains("standing by for the daemon")
    });
    let first = ready_pods();
    do_the_main_job(&lab, "first");

    // A replacement of the pod could take the released lease before the standby does.
    home.kubectl(&["delete", "statefulset", "ops", "--cascade=orphan"])
        .ok();
    home.kubectl(&["delete", "pod", &first]).ok();
    do_the_main_job(&lab, "second");
    assert_eq!(lab.effects(), "first\nsecond\n");
    wait_until("the other pod is the ready one", || {
        !["", first.as_str()].contains(&ready_pods().as_str())
    });
    let account = format!("--as=system:serviceaccount:{}:ops", home.name);
    for namespace in [&work, &home] {
        let can_read = namespace.kubectl(&["auth", "can-i", "get", "secrets", &account]);
        has(can_read.stdout, "no");
    }
}

#[test]
#[ignore = "needs a cluster's registry"]
fn the_compose_file_does_the_main_job_and_its_daemon_can_be_backed_up_and_restored() {
    build_image();
    let lab = Lab::with(&format!("{SHORT_LEASE}{}", super::SCRIPT_AND_PRODUCTION));
    let hub = shared_remote(&lab);
    let root = lab.json(&["audit"])["root"].clone();
    let socket = engine_socket(&lab);
    // The test's engine has no bridge, and the remote is a folder.
    lab.sh(&formatdoc! {r#"
        mkdir -p ../service/git; cd ../service
        sed 's,- /var/run/docker.sock:,- {socket}:,' {DEPLOY}/compose.yaml >compose.yaml
        echo 'services: {{agentlab: {{network_mode: none, ports: !reset [], volumes: ["{hub}:/hub.git"]}}}}' \
          >compose.override.yaml
        cat >.env <<END
        COMPOSE_PROJECT_NAME={project}
        AGENTLAB_IMAGE={IMAGE}:test
        CONTROL_REPO_URL=/hub.git
        CONTROL_REPO_ROOT={root}
        DOCKER_GID=$(stat -Lc %g {socket})
        END
        "#,
        project = lab.repo_name(),
    });
    let service = Service(&lab);
    service.compose("up --detach");
    wait_until("the daemon has started", || {
        service.compose("logs").contains("watching main")
    });
    do_the_main_job(&lab, "work");
    assert_eq!(lab.effects(), "work\n");
    lab.sh("echo made-up-token >../token");
    service.compose("exec -T agentlab agentlab -C control secret set TOKEN <../token");
    service.compose("exec -T agentlab agentlab -C control backup - >../backup");
    service.compose("exec -T agentlab cat /data/state/host.key >../host.key");
    service.compose("stop");
    service.compose("run --rm -T --entrypoint=agentlab agentlab -C control down --volumes");
    service.compose("down --volumes");
    service.compose("run --rm -T --entrypoint agentlab agentlab restore - control <../backup");
    service.compose(
        "run --rm -T --entrypoint sh agentlab -c 'umask 077; cat >state/host.key' <../host.key",
    );
    service.compose("up --detach");
    do_the_main_job(&lab, "more");
    assert_eq!(lab.effects(), "work\nmore\n");

    service.compose("stop");
    service.compose("run --rm -T --entrypoint rm agentlab -rf /data/control");
    service.compose("up --detach");
    do_the_main_job(&lab, "last");
    let secrets = service.compose("exec -T agentlab agentlab -C control secret list");
    has(secrets, "TOKEN");
    assert_eq!(lab.effects(), "work\nmore\nlast\n");
}

/// Removes its containers, and those that its daemon made, when it is dropped.
struct Service<'a>(&'a Lab);

impl Service<'_> {
    fn compose(&self, arguments: &str) -> String {
        self.0
            .sh(&format!("cd ../service; docker-compose {arguments}"))
    }
}

impl Drop for Service<'_> {
    #[expect(
        clippy::print_stderr,
        reason = "a failed test shows what the daemon said"
    )]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.compose("logs || true"));
        }
        self.compose("stop || true");
        self.compose(
            "run --rm -T --entrypoint=agentlab agentlab -C control down --volumes || true",
        );
        self.compose("down --volumes || true");
    }
}
