//! Clients never meet. This is the containment suite's part for projects.

mod briefings;
mod images;
mod mounts;
mod sources;

use indoc::{formatdoc, indoc};

use crate::support::engine::{buildx_folder, tools_image, write_docker_config};
use crate::support::lab::text;
use crate::support::projects::ClientRepo;
use crate::support::wire::{self, KEYS};
use crate::support::{Lab, has, lacks};

/// All that is Acme's has this word in it.
const MARKER: &str = "zebracorn";

/// Prints the places in which a run finds the marker. It does not spell the word itself.
const SEARCH: &str = indoc! {r#"
    look() { grep -aqi 'zebra[c]orn' && printf '%s ' "$1"; }
    files() { find "$@" -type f -exec cat {} + 2>/dev/null; }
    look briefing </tmp/briefing
    cat /proc/[0-9]*/environ 2>/dev/null | look environment
    git cat-file --batch-all-objects --batch | look objects
    look clone <code.txt
    files /home/agent/.cache | look cache
    files /mnt/intake | look intake
    files /mnt/scratch | look scratch
    look image </from-build-cache
    curl -s --http0.9 http://localhost:8000 | look service
    for top in /*; do
        case $top in /proc | /sys | /dev) ;; *) find $top 2>/dev/null; files $top ;; esac
    done | look anywhere
    echo searched
"#};

const SERVER: &str = indoc! {r#"
    import socket
    server = socket.create_server(("", 8000))
    while True:
        client, _ = server.accept()
        try:
            client.recv(4096)
            client.sendall(open("/data/seen", "rb").read())
        except OSError:
            pass
        client.close()
"#};

/// A project whose build cache and whose service's volume have the same names as every other's.
fn project_with_services<'a>(lab: &'a Lab, name: &str, word: &str) -> ClientRepo<'a> {
    let image = tools_image();
    let repo = lab.empty_client_repo(name);
    repo.commit("code.txt", &format!("{word}\n"));
    repo.commit("serve.py", SERVER);
    let dockerfile = formatdoc! {"
        FROM {image}
        COPY code.txt /code.txt
        RUN --mount=type=cache,id=shared,target=/cache \\
            cat /code.txt >>/cache/seen && cp /cache/seen /from-build-cache
    "};
    repo.commit("Dockerfile", &dockerfile);
    let compose = formatdoc! {"
        services:
          app:
            build: {{context: ., args: {{BUILDKIT_CACHE_MOUNT_NS: shared}}}}
            environment: {{WORD: {word}}}
            volumes: ['data:/home/agent/.cache/data']
          web:
            image: {image}
            command: [sh, -c, 'cat /code.txt >>/data/seen && exec python3 /serve.py']
            expose: [8000]
            volumes: ['data:/data', './code.txt:/code.txt', './serve.py:/serve.py']
        volumes:
          data: {{name: one-name-for-all}}
    "};
    repo.commit("compose.yaml", &compose);
    let definition = r#"{"dockerComposeFile": "../compose.yaml", "service": "app"}"#;
    repo.commit(".devcontainer/devcontainer.json", definition);
    repo
}

/// Makes an intake and a scratch folder beside the lab, and returns the config's key for them.
fn own_mounts(lab: &Lab, name: &str) -> String {
    lab.sh(&format!("mkdir -m 777 ../{name}-in ../{name}-scratch"));
    format!(
        "mounts: {{intake: {}, scratch: {}}}",
        lab.beside(&format!("{name}-in")).display(),
        lab.beside(&format!("{name}-scratch")).display()
    )
}

#[track_caller]
fn answer(lab: &Lab, id: &str) -> String {
    lab.expect(id, "done");
    text(&lab.json(&["show", id])["answer"]).trim().into()
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_that_searches_all_it_can_reach_finds_its_own_clients_word_and_not_anothers() {
    let lab = Lab::with(&formatdoc! {"
        agents: {{script: {{SCRIPTED}}}}
        targets: {{{MARKER}-production: {{client: acme}}}}
    "});
    let with_buildkit = serde_json::json!({"cliPluginsExtraDirs": [buildx_folder()]});
    write_docker_config(&lab, &with_buildkit);
    lab.commit("state/STATE.md", &format!("We run {MARKER}.\n"));
    lab.commit("clients/acme.md", &format!("They sell {MARKER}.\n"));
    let api = project_with_services(&lab, "api", MARKER);
    let shop = project_with_services(&lab, "shop", "nothing");
    let keys = format!("url: {}, {}", api.url, own_mounts(&lab, "api"));
    lab.add_project(
        "api",
        &format!("{keys}, client: acme, reading: clients/acme.md"),
    );
    let keys = format!("url: {}, {}", shop.url, own_mounts(&lab, "shop"));
    lab.add_project("shop", &format!("{keys}, client: globex"));
    lab.write("../api-in/brief.txt", MARKER);

    let leave_traces = indoc! {"
        mkdir -p /home/agent/.cache $AGENTLAB_OUTPUT/agentlab
        for folder in /home/agent/.cache /mnt/scratch /tmp /dev/shm $HOME; do
            cp code.txt $folder/$(cat code.txt)
        done
        cp code.txt $AGENTLAB_OUTPUT/agentlab/handoff.md
        cp code.txt more.txt
    "};
    lab.script(&format!("{MARKER}-work"), "project: api", leave_traces);
    lab.script("told", "project: api\nmode: answer", "cat code.txt");
    lab.up_once();
    lab.expect(&format!("{MARKER}-work"), "review");

    lab.script("own", "project: api\nmode: answer\nafter: told", SEARCH);
    lab.script("other", "project: shop\nmode: answer\nafter: told", SEARCH);
    lab.up_once();

    assert_eq!(
        answer(&lab, "own"),
        "briefing environment objects clone cache intake scratch image service anywhere searched"
    );
    assert_eq!(answer(&lab, "other"), "searched");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_vendors_cli_works_in_a_project_and_its_notes_go_only_to_the_control_repo() {
    let work = indoc! {r#"
        echo mended >code.txt && git commit -qam Mend
        mkdir -p "$AGENTLAB_OUTPUT/agentlab" && cd "$AGENTLAB_OUTPUT/agentlab"
        echo 'I mended the rounding.' >handoff.md
        echo 'Round half to even.' >message.md
    "#};
    let model = wire::scripted(&[work], "It is mended.");
    let agents = "agents: {claude: {kind: claude}}";
    let lab = Lab::calling(&model, agents);
    lab.commit("clients/acme.md", &format!("They sell {MARKER}.\n"));
    lab.project(MARKER, "acme", "reading: clients/acme.md,");
    let shop = lab.project("shop", "globex", "");
    shop.commit("CLAUDE.md", "Prices are in cents.\n");
    lab.run(&["attach", "claude", "--project", "shop", "--", "true"])
        .ok();
    lab.run(&["task", "Mend", "--project", "shop"]).ok();
    lab.up_once();

    lab.expect("mend", "review");
    has(
        lab.on_branch("mend", "handoffs/mend.md"),
        "I mended the rounding.",
    );
    let received = model.received();
    let sent: String = received.iter().map(|request| request.text()).collect();
    has(&sent, "Prices are in cents.");
    lacks(&sent, MARKER);
    lacks(&sent, KEYS[0].1);

    lab.approve(&["mend"]);
    lab.up_once();
    assert_eq!(
        shop.git("diff --name-only origin/trunk origin/mend"),
        "code.txt"
    );
    has(
        shop.git("log -1 --format=%B origin/mend"),
        "Round half to even.",
    );
}
