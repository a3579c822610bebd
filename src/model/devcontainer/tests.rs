use std::collections::BTreeMap;

use indoc::indoc;

use super::*;

fn path(text: &str) -> RepoPath {
    text.parse().unwrap()
}

fn try_parse(text: &str) -> Result<Devcontainer, Fault> {
    Devcontainer::parse(text.as_bytes(), &path(DEFAULT_PATHS[0]), "shop")
}

/// A definition with an image, and with these further members.
fn with(members: &str) -> Devcontainer {
    try_parse(&format!(r#"{{"image": "base", {members}}}"#)).unwrap()
}

fn ignored(settings: &Settings) -> Vec<&str> {
    settings.ignored.iter().map(|key| &*key.key).collect()
}

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    let to_owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
    pairs.iter().map(to_owned).collect()
}

#[test]
fn what_is_ignored_is_named() {
    let text = r#"// ours
        { "name": "x", "build": {"dockerfile": "D", "cacheFrom": "y",},
          "privileged": true, /* no */
          "containerEnv": {"A": "1", "KEY": "${localEnv:KEY}"}, }"#;
    let settings = try_parse(text).unwrap().settings;
    assert_eq!(
        ignored(&settings),
        ["build.cacheFrom", "privileged", "containerEnv.KEY"]
    );
    assert_eq!(settings.plain_env(), map(&[("A", "1")]));
}

#[test]
fn a_syntax_error_has_its_line() {
    let fault = try_parse("{\n\"image\": \"a\",\n\"b\" 1}").unwrap_err();
    assert_eq!(fault.line, 3);
    let fault = try_parse("{\n\"image\": \"a\"\n\"b\": 1}").unwrap_err();
    assert_eq!(fault.line, 2, "the comma is missing from the end of line 2");
}

#[test]
fn a_value_that_cannot_work_is_refused_with_its_key_and_line() {
    for (member, complaint) in [
        (r#""image": "${localEnv:BASE}""#, "`image` needs a variable"),
        (r#""image": "a\nRUN b""#, "`image` is not an image's name"),
        (r#""build": "Dockerfile""#, "`build` must be an object"),
        (
            r#""dockerComposeFile": "c.yml""#,
            "`dockerComposeFile` needs `service`",
        ),
        (r#""remoteUser": "a\nRUN b""#, "`remoteUser` is not a user"),
        (r#""remoteEnv": {"A B": "c"}"#, "`remoteEnv.A B` cannot be"),
        (
            r#""features": {"fish": {}}"#,
            "`features.fish` does not name a feature",
        ),
        (
            r#""features": {"../tools": {}}"#,
            r#"`features["../tools"]` is outside"#,
        ),
        (
            r#""features": {"http://a.test/b.tgz": {}}"#,
            "does not name a feature",
        ),
        (
            r#""postCreateCommand": [["a"]]"#,
            "`postCreateCommand` must be a string",
        ),
    ] {
        let text = format!("{{\"image\": \"base\",\n// {member}\n{member}}}");
        let fault = try_parse(&text).unwrap_err();
        assert!(fault.message.contains(complaint), "{}", fault.message);
        assert_eq!(fault.line, 3, "{member}");
    }
}

#[test]
fn the_default_definition_is_chosen_unless_the_config_names_another() {
    let api = path(".devcontainer/api/devcontainer.json");
    let web = path(".devcontainer/web/devcontainer.json");
    let root = path(".devcontainer.json");
    let all = [api.clone(), web.clone(), root.clone()];
    assert_eq!(choose(&all, None), Ok(Some(root)));
    assert_eq!(choose(&all, Some("web")), Ok(Some(web)));
    assert_eq!(choose(&all[..1], None), Ok(Some(api)));
    assert_eq!(choose(&[], None), Ok(None));
    let names = vec!["api".to_owned(), "web".to_owned()];
    assert_eq!(
        choose(&all[..2], None),
        Err(ChoiceError::Ambiguous { names })
    );
}

#[test]
fn the_older_spelling_of_a_build_is_read() {
    let text = r#"{"dockerFile": "../Dockerfile.dev", "context": "..",
        "build": {"args": {"TZ": "${localEnv:TZ:UTC}", "UID": "${localEnv:UID}", "N": 3}}}"#;
    let Source::Dockerfile(build) = try_parse(text).unwrap().source else {
        panic!("it is not a build");
    };
    assert_eq!(build.dockerfile.value, "../Dockerfile.dev");
    assert_eq!(build.context.value, "..");
    assert_eq!(build.args, map(&[("N", "3"), ("TZ", "UTC")]));
}

#[test]
fn no_variable_comes_from_the_host() {
    let settings = with(
        r#""remoteEnv": {"A": "${localEnv:PATH:http://a:1}", "B": "${env:PATH}",
                         "C": "${localWorkspaceFolder}"},
           "postCreateCommand": "echo [${localEnv:PATH}] ${HOME}""#,
    )
    .settings;
    let expected = map(&[("A", "http://a:1"), ("C", "/workspace/repo")]);
    assert_eq!(settings.plain_env(), expected);
    assert_eq!(settings.commands[0].lines, ["echo [] ${HOME}"]);
}

#[test]
fn remote_variables_see_the_containers_and_both_see_the_images() {
    let settings = with(
        r#""containerEnv": {"PATH": "/c:${containerEnv:PATH}"},
           "remoteEnv": {"PATH": "${containerEnv:PATH}:/r", "MODE": "${containerEnv:MODE:dev}"}"#,
    )
    .settings;
    let env = settings.env(&map(&[("PATH", "/bin")]));
    assert_eq!(env, map(&[("MODE", "dev"), ("PATH", "/c:/bin:/r")]));
    assert_eq!(settings.plain_env(), map(&[]));
}

#[test]
fn the_place_where_a_definition_expects_the_repo_leads_to_the_clone() {
    let places =
        with(r#""workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}/api""#).places;
    assert_eq!(places.link(), Some("/workspaces/shop"));
    assert_eq!(places.working_folder(), "/workspace/repo/api");

    assert_eq!(
        with(r#""workspaceFolder": "/app/""#).places.link(),
        Some("/app")
    );
    assert_eq!(with(r#""workspaceFolder": "/""#).places.link(), None);
    assert_eq!(
        with(r#""workspaceFolder": "/home/node""#).places.link(),
        None
    );

    let file = with(
        r#""workspaceFolder": "/workspace",
           "onCreateCommand": "ls /workspace/a ./workspace /workspaces ${containerWorkspaceFolder}""#,
    );
    assert_eq!(file.places.link(), None);
    assert_eq!(
        file.settings.commands[0].lines,
        ["ls /workspace/repo/a ./workspace /workspaces /workspace/repo"]
    );
}

#[test]
fn a_mount_may_be_of_a_folder_in_the_repo_or_of_the_one_above_it() {
    let places =
        with(r#""workspaceMount": "source=${localWorkspaceFolder}/api,target=/app""#).places;
    assert_eq!(places.link(), Some("/app"));
    assert_eq!(places.link_target(), "/workspace/repo/api");
    assert_eq!(places.working_folder(), "/workspace/repo/api");

    let places = with(
        r#""workspaceMount": "source=${localWorkspaceFolder}/..,target=/code",
           "workspaceFolder": "/code/shop""#,
    )
    .places;
    assert_eq!(places.link(), Some("/code/shop"));
    assert_eq!(places.working_folder(), "/workspace/repo");
}

#[test]
fn an_images_commands_come_before_the_definitions_and_its_user_gives_way() {
    let file = with(r#""remoteUser": "node", "onCreateCommand": "b", "postCreateCommand": "d""#);
    let label = r#"[{"id": "x", "postCreateCommand": "c", "capAdd": ["SYS_PTRACE"]},
                    {"remoteUser": "vscode", "onCreateCommand": "a"}]"#;
    let of_image = Settings::parse_label(label, &file.places).unwrap();
    assert_eq!(of_image.user(), Some("vscode"));

    let merged = of_image.merge(&file.settings);
    let lines: Vec<&str> = merged
        .commands
        .iter()
        .map(|command| &*command.lines[0])
        .collect();
    assert_eq!(lines, ["a", "b", "c", "d"]);
    assert_eq!(merged.user(), Some("node"));
}

#[test]
fn a_misspelt_key_to_ignore_is_refused_since_its_command_would_run() {
    let text = r#"{"image": "base", "postCreateCommand": "./firewall",
        "customizations": {"agentlab": {"ignore": ["postCreateComand"]}}}"#;
    let fault = format!("{:?}", try_parse(text).unwrap_err());
    assert!(
        fault.contains("did you mean `postCreateCommand`?"),
        "{fault}"
    );
}

#[test]
fn a_definition_can_keep_keys_and_features_from_agents() {
    let file = with(
        r#""features": {"node": {}, "sshd": {}}, "postCreateCommand": "./firewall",
           "customizations": {"agentlab": {"ignore": ["sshd", "postCreateCommand"]}}"#,
    );
    assert_eq!(
        ignored(&file.settings),
        ["features.sshd", "postCreateCommand"]
    );
    assert_eq!(file.features.len(), 1);
    assert_eq!(file.settings.commands, []);
}

#[test]
fn each_way_to_name_a_feature_is_read() {
    let places = with("").places;
    for (written, full) in [
        ("golang", "ghcr.io/devcontainers/features/go:1"),
        ("GHCR.io/A/b/c", "ghcr.io/a/b/c:latest"),
        ("localhost:5000/a/b:1.2", "localhost:5000/a/b:1.2"),
        ("a.test/a/b:", "a.test/a/b:latest"),
        ("a.test/a/b:1@sha256:ab", "a.test/a/b@sha256:ab"),
        ("./tools/../lint", ".devcontainer/lint"),
        ("https://a.test/f.tgz?token=x", "https://a.test/f.tgz"),
    ] {
        assert_eq!(
            FeatureId::parse(written, &places).unwrap().to_string(),
            full
        );
    }
}

#[test]
fn options_become_variables_by_the_specifications_rule() {
    let file = with(r#""features": {"node": {"install-tools": false, "2fa": "on"}}"#);
    let manifest = indoc! {r#"
        {"options": {"version": {"default": "lts"}, "install-tools": {"default": true}}}
    "#};
    let manifest = FeatureManifest::parse(manifest.as_bytes(), &file.places).unwrap();
    assert_eq!(
        manifest.option_variables(&file.features[0].value),
        map(&[
            ("INSTALL_TOOLS", "false"),
            ("VERSION", "lts"),
            ("_FA", "on")
        ])
    );
}

/// Features of one registry, each with its name and its manifest.
fn features(manifests: &[(&str, &str)]) -> Vec<Feature> {
    let places = with("").places;
    let feature = |&(name, manifest): &(&str, &str)| Feature {
        request: FeatureRequest {
            id: FeatureId::parse(&format!("r.test/f/{name}:1"), &places).unwrap(),
            options: BTreeMap::new(),
        },
        manifest: FeatureManifest::parse(manifest.as_bytes(), &places).unwrap(),
        dependencies: Vec::new(),
    };
    manifests.iter().map(feature).collect()
}

#[test]
fn a_preference_changes_the_order_only_where_dependencies_allow() {
    let mut features = features(&[
        (
            "a",
            r#"{"installsAfter": ["r.test/f/old-d", "r.test/f/absent"]}"#,
        ),
        ("b", "{}"),
        ("c", "{}"),
        ("d", r#"{"legacyIds": ["old-d"]}"#),
    ]);
    features[1].dependencies.push(2);
    assert_eq!(install_order(&features, &[]), Ok(vec![2, 3, 0, 1]));

    let preferred = [
        features[1].request.id.clone(),
        features[2].request.id.clone(),
    ];
    assert_eq!(install_order(&features, &preferred), Ok(vec![2, 1, 3, 0]));
}

#[test]
fn features_that_wait_for_one_another_are_named() {
    let mut features = features(&[("a", r#"{"installsAfter": ["r.test/f/b"]}"#), ("b", "{}")]);
    features[1].dependencies.push(0);
    let ids = features.iter().map(|feature| feature.request.id.clone());
    assert_eq!(install_order(&features, &[]), Err(Cycle(ids.collect())));
}

#[test]
fn a_fault_in_a_feature_does_not_reach_a_target() {
    let text = r#"{"image": "base", "features": {"maven": "3"}, "containerEnv": {"TZ": "UTC"}}"#;
    assert!(try_parse(text).is_err());

    let path = path(DEFAULT_PATHS[0]);
    let file = Devcontainer::parse_for(Purpose::Target, text.as_bytes(), &path, "shop").unwrap();
    assert_eq!(file.settings.container_env, map(&[("TZ", "UTC")]));
}

#[test]
fn a_list_as_a_features_option_is_joined_with_commas() {
    let file = with(r#""features": {"./apt": {"packages": ["b", "c"]}}"#);
    assert_eq!(file.features[0].value.options["packages"], "b,c");
}
