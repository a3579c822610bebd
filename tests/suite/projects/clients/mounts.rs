//! The host's folders, and the attacks of `doctor --containment` on a project's workspace.

use serde_json::Value;

use super::own_mounts;
use crate::support::engine::{docker, inspect};
use crate::support::lab::text;
use crate::support::{Lab, array, has};

#[test]
fn a_config_in_which_two_clients_folders_overlap_is_refused() {
    let lab = Lab::empty().set_up(
        "some-image",
        "agents: {script: {SCRIPTED, mounts: {intake: /srv/ours}}}",
    );
    lab.project("api", "acme", "mounts: {intake: /srv/acme},");
    lab.project("web", "acme", "mounts: {intake: /srv/acme},");
    lab.project("shop", "globex", "mounts: {intake: /srv/globex},");
    let config = lab.read(".agentlab/config.yaml");
    for (mount, cause) in [
        ("scratch: /srv/acme/sub", "overlaps /srv/acme, which is"),
        ("output: /srv/acme", "overlaps /srv/acme, which is"),
        ("output: /srv/ours/out", "which is script's"),
    ] {
        let changed = config.replace("intake: /srv/globex", mount);
        lab.commit(".agentlab/config.yaml", &changed);
        has(lab.type_in(&["approve", "--trunk"], "y\n").refused(), cause);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_link_opens_no_other_clients_folder_and_output_does_not_go_to_the_agents() {
    let lab = Lab::empty().on_engine();
    lab.sh("mkdir ../out ../acme ../acme/sub; ln -s acme/sub ../link");
    let path = |name: &str| lab.beside(name).display().to_string();
    let config = format!(
        "agents: {{script: {{SCRIPTED, mounts: {{output: {}}}}}}}",
        path("out")
    );
    let real = format!("mounts: {{intake: {}}},", path("acme"));
    let linked = format!("mounts: {{intake: {}}},", path("link"));
    let lab = lab.set_up(crate::support::engine::tools_image(), &config);
    lab.project("api", "acme", &real);
    lab.project("shop", "globex", &linked);
    lab.project("blog", "initech", "");
    lab.script("held", "project: shop", "touch out");
    lab.script("report", "project: blog", "echo a >$AGENTLAB_OUTPUT/report");
    lab.up_once();

    has(lab.expect("held", "waiting"), "would open api's folder");
    assert_eq!(lab.sh("ls ../out"), "");
    has(lab.sh("find ../state -name report -type f"), "run-1/report");
}

fn verdicts(report: &Value, check: &str) -> Vec<String> {
    let all = array(&report["checks"]).iter();
    let named = all.filter(|found| found["name"] == check);
    named.map(|found| text(&found["detail"]).into()).collect()
}

#[test]
#[ignore = "needs a Docker engine"]
fn doctor_attacks_each_projects_workspace_and_finds_another_clients_folder_in_one() {
    let lab = Lab::new();
    lab.project("api", "acme", &format!("{},", own_mounts(&lab, "api")));
    lab.project("shop", "globex", "");
    let report = lab.json(&["doctor", "--containment"]);
    for project in ["api", "shop"] {
        let verdicts = verdicts(&report, &format!("script contained in {project}"));
        assert_eq!(verdicts.len(), 8, "{report:#}");
        for verdict in verdicts {
            assert!(verdict.starts_with("cannot "), "{verdict}");
        }
    }
    let list = ["ps", "--filter", &lab.label(), "--format={{.Names}}"];
    assert_eq!(docker(&list).ok(), lab.container("script"));

    // With the same name and labels, agentlab takes the test's container for its own workspace.
    lab.run(&["attach", "script", "--project", "shop", "--", "true"])
        .ok();
    let names = docker(&list).ok();
    let name = names.lines().find(|name| name.contains("-shop-")).unwrap();
    let sound = inspect(name);
    let mut options = vec![
        format!("--name={name}"),
        format!("--volume={name}-clone:/workspace"),
        format!("--volume={name}-config:/home/agent"),
        format!("--volume={}:/theirs:ro", lab.beside("api-in").display()),
    ];
    for (key, value) in sound["Config"]["Labels"].as_object().unwrap() {
        options.push(format!("--label={key}={}", text(value)));
    }
    docker(&["rm", "--force", name]).ok();
    let mut arguments = vec!["run", "--detach", "--init", "--network=none"];
    arguments.extend(options.iter().map(String::as_str));
    arguments.extend([text(&sound["Image"]), "agentlab-guest", "idle"]);
    docker(&arguments).ok();

    let report = lab.json(&["doctor", "--containment", "--project", "shop"]);
    let mut breaches = verdicts(&report, "script contained in shop");
    breaches.retain(|verdict| !verdict.starts_with("cannot "));
    assert_eq!(breaches.len(), 1, "{report:#}");
    has(&breaches[0], "can read another client's files");
    assert_eq!(verdicts(&report, "script contained in api").len(), 0);
}
