//! What a briefing says of other work.

use indoc::indoc;

use super::MARKER;
use crate::support::{Lab, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_handoff_reaches_only_its_own_client_and_the_agents_that_its_project_admits() {
    let lab = Lab::with("agents: {trusted: {SCRIPTED}, other: {SCRIPTED}}");
    lab.project("api", "acme", "agents: [trusted],");
    lab.project("strict", "acme", "agents: [trusted],");
    lab.project("open", "acme", "");
    lab.project("shop", "globex", "agents: [trusted],");
    let tell = format!("echo {MARKER}");
    lab.script("first", "project: api\nmode: answer", &tell);
    lab.script("ours", "mode: answer", &tell);
    lab.up_once();

    for (number, (keys, is_told)) in [
        ("after: first\nproject: strict", true),
        ("after: first\nagent: trusted", true),
        ("after: first\nagent: other", false),
        ("after: first\nproject: open\nagent: trusted", false),
        ("after: first\nproject: shop", false),
        ("after: ours\nproject: api", false),
    ]
    .into_iter()
    .enumerate()
    {
        let id = format!("next-{number}");
        lab.script(&id, keys, "true");
        let briefing = lab.run(&["brief", &id]).ok();
        assert_eq!(briefing.contains(MARKER), is_told, "{keys}");
        assert_eq!(briefing.contains("of 1 earlier task"), !is_told, "{keys}");
    }
}

#[test]
fn the_read_order_brings_no_other_clients_document_by_an_import_or_a_link() {
    let lab = Lab::offline();
    let entrypoint = indoc! {"
        ## Read order

        1. `AGENTS.md`
        2. `clients/*.md`
        3. `latest.md`
    "};
    lab.commit("LLM-ENTRYPOINT.md", entrypoint);
    lab.commit("notes/servers.md", &format!("Server {MARKER}.\n"));
    lab.commit("clients/acme.md", "Acme pays late. @../notes/servers.md\n");
    lab.commit("clients/globex.md", "Globex pays early.\n");
    lab.commit("handoffs/old.md", &format!("Handoff {MARKER}.\n"));
    lab.sh("ln -s handoffs/old.md latest.md; git add latest.md; git commit -qm Link");
    lab.project("api", "acme", "reading: clients/acme.md,");
    lab.project("shop", "globex", "reading: clients/globex.md,");
    lab.script("own", "project: api", "true");
    lab.script("other", "project: shop", "true");

    has(
        lab.run(&["brief", "own"]).ok(),
        &format!("Server {MARKER}."),
    );
    let briefing = lab.run(&["brief", "other"]).ok();
    has(&briefing, "Globex pays early.");
    has(&briefing, "as being about other work: 2 documents");
    lacks(&briefing, "Acme");
    lacks(&briefing, MARKER);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_is_not_given_anothers_plan_and_does_not_follow_its_project_to_another_client() {
    let lab = Lab::new();
    lab.plan("work", &format!("echo {MARKER}"));
    lab.project("api", "acme", "");
    lab.script("work", "project: api", "echo more >>code.txt");
    lab.up_once();
    lab.run(&["revise", "work", "Once more."]).ok();
    lacks(lab.run(&["brief", "work"]).ok(), MARKER);

    lab.reconfigure("client: acme", "client: globex");
    lab.up_once();
    has(lab.expect("work", "invalid"), "it has run for acme");
    assert_eq!(lab.history("work").len(), 1);
}
