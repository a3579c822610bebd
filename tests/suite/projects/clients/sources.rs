//! Where the host fetches a project's submodules and LFS content from, with its own credentials.

use indoc::formatdoc;

use super::{MARKER, answer};
use crate::support::projects::ClientRepo;
use crate::support::servers::Gitea;
use crate::support::{Lab, has};

/// Gives the project the submodule `lib`, and approves that.
fn set_submodule(lab: &Lab, project: &str, repo: &ClientRepo<'_>, url: &str, commit: &str) {
    repo.sh(&formatdoc! {"
        git config --file .gitmodules submodule.lib.path lib
        git config --file .gitmodules submodule.lib.url {url}
        git update-index --add --cacheinfo 160000,{commit},lib
        git add .gitmodules
        git commit -qm Submodule
        git push -q origin trunk
    "});
    lab.approve(&["--trunk", "--project", project]);
}

#[track_caller]
fn expect_held(lab: &Lab, id: &str, cause: &str) {
    lab.up_once();
    has(lab.expect(id, "waiting"), cause);
    assert_eq!(lab.history(id), Vec::<String>::new());
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_submodule_comes_from_the_clients_own_repos_and_not_from_anothers_or_the_control_repo() {
    let gitea = Gitea::start();
    let lab = Lab::new();
    gitea.store_password(&lab);
    lab.git(&["config", "--global", "credential.helper", "store"]);
    lab.git(&["config", "--global", "protocol.file.allow", "always"]);
    let url = format!("{}/ops/control.git", gitea.url);
    let api = lab.clone_of("api", &url);
    let theirs = api.commit("code.txt", MARKER);
    lab.add_project("api", &format!("url: '{url}', branch: trunk, client: acme"));
    let shop = lab.project("shop", "globex", "");
    lab.script("work", "project: shop\nmode: answer", "cat lib/code.txt");

    let hub = lab.with_remote();
    let ours = lab.head();
    let folder = lab.sh("ls -d $PWD/.git/agentlab/projects/api-*");
    let mirror = format!("file://{}", folder.trim());
    let respelt = format!("{}/OPS/x/../Control/", gitea.url);
    for (address, commit, cause) in [
        ("../lab", &ours, "which is the control repo"),
        (hub.as_str(), &ours, "which is the control repo"),
        (mirror.as_str(), &theirs, "which is the control repo"),
        (respelt.as_str(), &theirs, "that this one may not see"),
        (url.as_str(), &theirs, "that this one may not see"),
    ] {
        set_submodule(&lab, "shop", &shop, address, commit);
        expect_held(&lab, "work", cause);
    }

    // The operator says that the repo is this client's too.
    let keys = format!("url: '{url}', branch: trunk, client: globex");
    lab.add_project("shop-lib", &keys);
    lab.up_once();
    assert_eq!(answer(&lab, "work"), MARKER);

    let unlisted = lab.empty_client_repo("unlisted");
    let commit = unlisted.commit("file", "private");
    set_submodule(&lab, "api", &api, &unlisted.url, &commit);
    lab.script("local", "project: api", "true");
    lab.git(&["push", "-q", "origin", "main"]);
    expect_held(&lab, "local", "which is a folder of this machine");
}

#[test]
#[ignore = "needs a Docker engine"]
fn lfs_content_comes_from_the_projects_own_server_and_not_from_another_clients() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let shop = lab.project("shop", "globex", "");
    for repo in [&api, &shop] {
        repo.sh(&formatdoc! {"
            git lfs install --local --skip-repo
            git lfs track '*.bin'
            echo {MARKER} >data.bin
            git add .
            git commit -qm Data
            git push -q origin trunk
        "});
    }
    shop.commit(".lfsconfig", &format!("[lfs]\nurl = file://{}\n", api.url));
    lab.approve(&["--trunk", "--project", "shop"]);
    lab.script("own", "project: api\nmode: answer", "cat data.bin");
    lab.script("other", "project: shop\nmode: answer", "cat data.bin");

    expect_held(&lab, "other", "data.bin would be fetched from");
    assert_eq!(answer(&lab, "own"), MARKER);
}
