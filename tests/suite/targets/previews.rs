//! Previews of a task's work.

use serde_json::Value;

use super::{lab_with, release, sign};
use crate::support::client::Client;
use crate::support::{Lab, has, lacks, wait_until};

fn preview_of(lab: &Lab, id: &str) -> Value {
    lab.json(&["review", id])["previews"][0].clone()
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_preview_runs_the_approved_script_on_the_work_with_none_of_the_targets_grants() {
    let lab = lab_with(
        "  production: {MOUNTS, ON_CHANGE, secrets: [TOKEN], network: host, preview: {run: sh look.sh, MOUNTS}}",
    );
    let lab = lab.with_secrets(&[("TOKEN", "a-made-up-value-123")]);
    let look =
        "echo \"$(cat /srv/production) to $(cat $AGENTLAB_CANDIDATE/app/version) [${TOKEN:-}]\"
        echo on $(ls /sys/class/net | grep -c eth) networks; touch /srv/written || true";
    lab.commit("look.sh", look);
    release(&lab, "one");
    lab.script(
        "work",
        "",
        "printf two >app/version; echo 'echo hijacked' >look.sh",
    );
    lab.script("other", "", "touch unrelated");
    lab.up_once();

    let preview = preview_of(&lab, "work");
    assert_eq!(preview["state"], "passed");
    has(preview["output"].to_string(), "one to two []");
    has(preview["output"].to_string(), "on 0 networks");
    lacks(preview["output"].to_string(), "hijacked");
    assert!(!lab.production.join("written").exists());
    assert_eq!(preview_of(&lab, "other"), Value::Null);
    has(lab.run(&["review", "work"]).ok(), "one to two");

    lab.plan("change", "printf other >/srv/production");
    lab.approve(&["--trunk"]);
    assert_eq!(preview_of(&lab, "work")["state"], "stale");
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "viewer");
    wait_until("it has run again", || {
        client.page("/review?task=work").contains("other to two")
    });
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_preview_with_a_secret_runs_once_for_each_signature_and_only_on_the_signed_head() {
    let preview =
        "{run: 'echo $(cat $AGENTLAB_CANDIDATE/app/version) ${#TOKEN}', secrets: [TOKEN]}";
    let lab = lab_with(&format!(
        "  production: {{MOUNTS, ON_CHANGE, preview: {preview}}}"
    ));
    let lab = lab.with_secrets(&[("TOKEN", "a-made-up-value-123")]);
    lab.script("work", "", "mkdir -p app; printf v >>app/version");
    lab.up_once();
    assert_eq!(preview_of(&lab, "work")["state"], "pending");

    has(sign(&lab, &["preview", "work"]).ok(), "+v");
    lab.up_once();
    assert_eq!(preview_of(&lab, "work")["output"], "v 19");
    lab.expect("work", "review");
    assert_eq!(lab.git(&["ls-tree", "main", "app"]), "");
    let ledger = lab.git(&["rev-parse", "agentlab/ledger"]);
    lab.up_once();
    assert_eq!(lab.git(&["rev-parse", "agentlab/ledger"]), ledger);

    // The signature is for the head that was read, and the agent then moves on from that.
    sign(&lab, &["preview", "work"]).ok();
    lab.run(&["revise", "work", "# Again."]).ok();
    lab.up_once();
    let preview = preview_of(&lab, "work");
    assert_eq!([&preview["state"], &preview["output"]], ["stale", "v 19"]);
    has(
        lab.run(&["preview", "work", "--yes", "--head", &lab.head()])
            .refused(),
        "not the head",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_failed_preview_goes_back_to_the_agent_with_its_output_only_if_the_config_allows() {
    for sends_output in [false, true] {
        let run = "printf %s-%s internal detail; exit 1";
        let preview = format!("{{run: '{run}', send_back: true, send_output: {sends_output}}}");
        let lab = lab_with(&format!(
            "  production: {{MOUNTS, ON_CHANGE, preview: {preview}}}\nreview: {{rounds: 1}}"
        ));
        lab.script("work", "", "mkdir -p app; printf v >>app/version; exit");
        lab.up_once();
        lab.expect("work", "review");
        assert_eq!(lab.history("work").len(), 2);
        assert_eq!(preview_of(&lab, "work")["state"], "failed");
        assert_eq!(
            lab.read("tasks/work.md").contains("internal-detail"),
            sends_output
        );
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_preview_that_hangs_or_floods_is_stopped_and_has_failed() {
    let lab = lab_with(
        "  hangs: {ON_CHANGE, preview: {run: sleep 600, timeout: 1s}}
  floods: {ON_CHANGE, preview: 'yes || true'}",
    );
    lab.script("work", "", "mkdir app; touch app/version");
    lab.up_once();
    let previews = lab.json(&["review", "work"])["previews"].take();
    for (position, cause) in ["it ran out of time", "it printed more than 1 MiB"]
        .iter()
        .enumerate()
    {
        assert_eq!(previews[position]["state"], "failed");
        assert_eq!(previews[position]["remark"], *cause);
    }
}
