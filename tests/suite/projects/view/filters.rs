//! `--project`, `--client` and `--label`, in the terminal, the API and the console.

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::lab::text;
use crate::support::{Lab, array, has, lacks, wait_until};

/// None of its tasks runs. Two are finished, and so are in the index and not in memory.
fn with_tasks(lab: Lab) -> Lab {
    lab.project("api", "acme", "");
    lab.project("shop", "acme", "");
    lab.project("web", "globex", "");
    lab.script(
        "api-draft",
        "project: api\nstatus: draft\nlabels: [Bug, easy]",
        "",
    );
    lab.script(
        "api-old",
        "project: api\nstatus: cancelled\nlabels: [bug]",
        "",
    );
    lab.script("shop-draft", "project: shop\nstatus: draft", "");
    lab.script("web-old", "project: web\nstatus: done\nlabels: [bug]", "");
    lab.script("own-draft", "status: draft\nlabels: [easy]", "");
    lab
}

fn ids(status: &Value) -> Vec<&str> {
    let tasks = array(&status["tasks"]);
    tasks.iter().map(|task| text(&task["id"])).collect()
}

#[test]
fn status_lists_only_the_tasks_that_match_every_filter() {
    let lab = with_tasks(Lab::offline());
    let status = |flags: &str| {
        let flags: Vec<&str> = flags.split(' ').collect();
        lab.json(&[&["status"], &flags[..]].concat())
    };
    assert_eq!(ids(&status("--project api")), ["api-draft", "api-old"]);
    assert_eq!(
        ids(&status("--client Acme")),
        ["api-draft", "api-old", "shop-draft"]
    );
    assert_eq!(
        ids(&status("--label bug")),
        ["api-draft", "api-old", "web-old"]
    );
    assert_eq!(ids(&status("--label bug --label easy")), ["api-draft"]);
    assert_eq!(ids(&status("--client globex --label bug")), ["web-old"]);
    assert_eq!(status("--client globex --project api")["tasks"], json!([]));

    let page = lab.run(&["status", "--client", "acme"]).ok();
    has(&page, "Finished (1)");
    has(&page, "shop-draft  shop");
    lacks(&page, "web-old");
    lacks(&page, "own-draft");
    has(
        lab.run(&["status", "--label", "hard"]).ok(),
        "No task matches.",
    );
    has(
        lab.run(&["status", "--project", "shoq"]).refused(),
        "did you mean shop?",
    );
    has(
        lab.run(&["status", "--client", "globez"]).refused(),
        "did you mean globex?",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_console_and_the_api_take_the_same_filters_and_the_form_takes_a_project() {
    let lab = with_tasks(Lab::new());
    let daemon = lab.up();
    let operator = Client::new(&lab, &daemon, "operator");
    assert_eq!(
        ids(&operator.get("/status?project=api&label=easy")),
        ["api-draft"]
    );
    assert_eq!(ids(&operator.get("/status?client=globex")), ["web-old"]);
    has(
        operator.page("/api/v1/status?client=globez"),
        "did you mean globex?",
    );

    // A form sends its empty fields too.
    let page = operator.page("/?client=acme&project=&label=");
    has(&page, "/tasks/api-old");
    has(&page, "/tasks/shop-draft");
    has(&page, "<option selected>acme</option>");
    lacks(&page, "/tasks/web-old");
    let page = operator.page("/?label=bug&find=old");
    has(&page, "/tasks/web-old");
    lacks(&page, "/tasks/api-draft");

    has(
        operator.page("/new"),
        r#"<option value="web">web (globex)</option>"#,
    );
    let task = json!({"title": "New", "projects": ["web"], "not_before": "2999-01-01"});
    operator.post("/tasks", task).json();
    wait_until("the task is globex's", || {
        ids(&operator.get("/status?client=globex")) == ["new", "web-old"]
    });
}
