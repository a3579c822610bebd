use std::time::Duration;

use indoc::indoc;

use super::variables::{Variables, interpolate, parse_env_file};
use super::*;

/// The Compose files are those of `files` that are called `compose*`, in their order.
fn try_load(files: &[(&str, &str)], run_services: Option<&[String]>) -> Result<Project, String> {
    let place = Place {
        path: "dev/devcontainer.json".parse().unwrap(),
        line: 2,
    };
    let mut request = Request {
        purpose: Purpose::Workspace,
        files: Vec::new(),
        main: "app",
        run_services,
        place: place.clone(),
    };
    for (path, _) in files {
        let path: RepoPath = path.parse().unwrap();
        if path.file_name().starts_with("compose") {
            request.files.push((path, place.clone()));
        }
    }
    let read = |wanted: &RepoPath| {
        let file = files.iter().find(|(path, _)| *path == &**wanted);
        Ok(file.map(|(_, text)| text.as_bytes().to_vec()))
    };
    Project::load(&read, &request).map_err(|error| error.fault.at(&error.path))
}

fn load(files: &[(&str, &str)]) -> Project {
    try_load(files, None).unwrap()
}

fn variables(pairs: &[(&str, &str)]) -> Variables {
    let pairs = pairs.iter();
    pairs
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

fn names(project: &Project) -> Vec<&str> {
    let services = project.services.iter();
    services.map(|service| service.name.as_str()).collect()
}

fn path_in_repo(mount: &Mount) -> &str {
    match mount {
        Mount::Repo(mount) => &mount.path,
        other => panic!("{other:?} is not of the repo"),
    }
}

#[test]
fn variables_are_replaced_as_compose_replaces_them() {
    let known = variables(&[("SET", "x"), ("EMPTY", "")]);
    for (text, expected) in [
        ("$SET/${SET}y", "x/xy"),
        ("${EMPTY:-d}|${EMPTY-d}|${NONE-d}", "d||d"),
        ("${SET:+a}|${EMPTY:+a}|${EMPTY+a}", "a||a"),
        ("${NONE:-${OTHER:-${SET}}}", "x"),
        ("$$SET costs 5$ or $5", "$SET costs 5$ or $5"),
        ("[$PATH]", "[]"),
    ] {
        assert_eq!(interpolate(text, &known).unwrap(), expected);
    }
    for text in ["${", "${}", "${A:}", "${A:é}", "${A/b}", "${EMPTY:?}"] {
        assert!(interpolate(text, &known).is_err(), "{text}");
    }
}

#[test]
fn an_env_file_has_quotes_comments_and_earlier_values() {
    let text = indoc! {r#"
        # A comment=1
        export A=one # a note
        B="$A \"two\"\n\$A"
        C='$A
        three'
        FROM_THE_HOST
    "#};
    let expected = [("A", "one"), ("B", "one \"two\"\n$A"), ("C", "$A\nthree")];
    let found = parse_env_file(text, &Variables::new()).unwrap();
    assert_eq!(found, variables(&expected));

    let doubling = format!("A=xx\n{}", "A=$A$A\n".repeat(60));
    assert!(parse_env_file(&doubling, &Variables::new()).is_err());
}

#[test]
fn a_later_file_is_merged_with_an_earlier_one() {
    let base = indoc! {"
        x-shared: &shared {user: someone}
        services:
          app: {build: {context: ., args: [A=1]}}
          db:
            <<: *shared
            image: postgres:${VERSION:-16}
            command: postgres -c 'a b'
            entrypoint: [first]
            env_file: db.env
            environment: [KEPT=1, CHANGED=1, VERSION, PATH]
            volumes: ['./old.sql:/init.sql:ro', 'data:/data']
            healthcheck: {test: pg_isready, interval: 1m30s}
            depends_on: [old]
            ports: ['15432:5432']
          old: {image: old}
    "};
    let addition = indoc! {"
        services:
          app: {build: {target: dev, args: {B: 2}}}
          db:
            environment: {CHANGED: 2}
            volumes: [{type: bind, source: ./new.sql, target: /init.sql}]
            healthcheck: {retries: 9}
            entrypoint: !reset null
            depends_on: !override [app]
            ports: !reset []
          old: !reset
    "};
    let project = load(&[
        ("compose.yml", base),
        ("dev/compose.yml", addition),
        (".env", "VERSION=17"),
        ("db.env", "KEPT=0\nFILED=v$VERSION"),
    ]);

    let build = project.main.build.as_ref().unwrap();
    assert_eq!(build.context, RepoPath::root());
    assert_eq!(build.target.as_deref(), Some("dev"));
    assert_eq!(build.args, variables(&[("A", "1"), ("B", "2")]));
    assert_eq!(names(&project), ["db"]);
    let db = &project.services[0];
    assert_eq!(db.image.as_deref(), Some("postgres:17"));
    assert_eq!(db.user.as_deref(), Some("someone"));
    assert_eq!(db.command.as_ref().unwrap(), &["postgres", "-c", "a b"]);
    assert_eq!(db.entrypoint, None);
    let environment = [
        ("KEPT", "1"),
        ("CHANGED", "2"),
        ("VERSION", "17"),
        ("FILED", "v17"),
    ];
    assert_eq!(db.environment, variables(&environment));
    assert_eq!(path_in_repo(&db.mounts["/init.sql"]), "new.sql");
    assert_eq!(db.mounts["/data"], Mount::Volume(Some("data".into())));
    assert_eq!(db.healthcheck.interval, Some(Duration::from_secs(90)));
    assert_eq!(db.healthcheck.retries, Some(9));
    assert!(db.depends_on.is_empty());
    let left_out = project.left_out().into_iter().map(|(key, _)| key);
    assert_eq!(Vec::from_iter(left_out), ["db.environment $PATH"]);
}

#[test]
fn included_and_extended_files_have_their_own_folders() {
    let compose = indoc! {"
        include: [more/cache.yml]
        secrets: {password: {file: ./password.txt}}
        services:
          app: {image: app}
          db:
            extends: {file: shared/db.yml, service: base}
            secrets: [password]
    "};
    let project = load(&[
        ("compose.yml", compose),
        ("more/cache.yml", "services: {cache: {build: .}}"),
        (
            "shared/db.yml",
            "services: {base: {image: db, volumes: ['./init:/init']}}",
        ),
    ]);
    let cache = &project.services[0];
    assert_eq!(&*cache.build.as_ref().unwrap().context, "more");
    let db = &project.services[1];
    assert_eq!(path_in_repo(&db.mounts["/init"]), "shared/init");
    assert_eq!(
        path_in_repo(&db.mounts["/run/secrets/password"]),
        "password.txt"
    );
}

#[test]
fn what_is_listed_runs_with_all_that_it_depends_on() {
    let compose = indoc! {"
        services:
          app: {image: a, network_mode: 'service:db', hostname: dev}
          db: {image: a, networks: {back: {aliases: [pg]}}}
          queue: {image: a, depends_on: {seed: {condition: service_completed_successfully}}}
          seed: {image: a, profiles: [tools]}
          admin: {image: a}
          debug: {image: '${UNSET:?}', profiles: [tools]}
    "};
    let files = [("compose.yml", compose)];
    assert_eq!(names(&load(&files)), ["admin", "db", "queue", "seed"]);

    let project = try_load(&files, Some(&["queue".into()])).unwrap();
    assert_eq!(names(&project), ["db", "queue", "seed"]);
    assert!(project.must_complete("seed"));
    assert!(!project.must_complete("db"));
    let hosts = Vec::from_iter(project.host_names());
    assert_eq!(hosts, ["app", "db", "dev", "pg", "queue", "seed"]);
}

#[test]
fn whatever_reaches_the_host_is_named_and_left_out() {
    let compose = indoc! {"
        services:
          app:
            image: a
            command: sleep infinity
            volumes: ['..:/src', '/run/made-up.sock:/run/made-up.sock', '${PWD}:/here']
            cap_add: [SYS_PTRACE]
          db:
            image: a
            privileged: true
            network_mode: host
            ports: ['127.0.0.1:5433:5432/tcp']
            env_file: [.env.local, /etc/app.env]
            volumes: ['/srv/data:/a', '~/.aws:/b', '../../up:/c', '${HOME}/x:/d']
    "};
    let project = load(&[("dev/compose.yml", compose)]);
    let expected = [
        "app.cap_add",
        "app.volumes /here",
        "app.volumes /run/made-up.sock",
        "db.env_file /etc/app.env",
        "db.env_file dev/.env.local",
        "db.network_mode",
        "db.privileged",
        "db.volumes ../../up",
        "db.volumes /srv/data",
        "db.volumes /x",
        "db.volumes ~/.aws",
    ];
    let left_out = project.left_out().into_iter().map(|(key, _)| key);
    assert_eq!(Vec::from_iter(left_out), expected);
    assert_eq!(path_in_repo(&project.main.mounts["/src"]), "");
    assert!(project.services[0].mounts.is_empty());
    assert_eq!(project.services[0].ports, [5432].into());
}

#[test]
fn a_file_that_cannot_work_is_refused_with_its_line() {
    for (db, expected) in [
        ("{image: '${UNSET}'}", "if it is a variable"),
        ("{user: a}", "neither `image` nor `build`"),
        ("{image: [a]}", "`services.db.image`: expected one value"),
        ("{image: '${TAG:?}'}", "`TAG` has no value"),
        ("{image: a, depends_on: [bd]}", "no service `bd`"),
        ("{image: a, depends_on: [db]}", "wait for each other: db"),
        ("{extends: db}", "extend each other"),
        ("{build: ../up}", "`../up` is not in the repo"),
        ("{image: a, volumes: ['v:data']}", "should be a full path"),
        ("{image: a, hostname: 'a b'}", "`a b` is not a name"),
        ("{image: a, command: \"a 'b\"}", "is not closed"),
        ("{image: a, healthcheck: {test: [a]}}", "write `test` as"),
    ] {
        let compose = format!("services:\n  app: {{image: a}}\n  db: {db}\n");
        let error = try_load(&[("compose.yml", &compose)], None).unwrap_err();
        assert!(error.starts_with("compose.yml:3: "), "{error}");
        assert!(error.contains(expected), "{error}");
    }

    let error = try_load(&[("compose.yml", "services: {web: {image: a}}")], None).unwrap_err();
    let expected = "dev/devcontainer.json:2: there is no service `app`, only: web";
    assert_eq!(error, expected);
    let error = try_load(&[("compose.yml", "include: [compose.yml]")], None).unwrap_err();
    assert!(error.contains("include each other"), "{error}");
}
