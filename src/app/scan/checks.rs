//! The checks that more than one source of descriptions uses.

use super::subject::Finding;

/// A variable whose name ends in one of these words probably holds a secret.
const SECRET_WORDS: [&str; 7] = [
    "KEY",
    "APIKEY",
    "TOKEN",
    "SECRET",
    "PASS",
    "PASSWD",
    "CREDENTIALS",
];

/// One of the host's namespaces that a container shares.
pub struct HostNamespace {
    pub name: &'static str,
    pub line: Option<usize>,
}

pub fn capabilities(dropped: &[String], added: &[String], line: Option<usize>) -> Finding {
    if !added.is_empty() {
        return Finding::fail(format!("it adds {}", added.join(", ")), line);
    }
    let drops_all = dropped
        .iter()
        .any(|name| name.to_uppercase().trim_start_matches("CAP_") == "ALL");
    if drops_all {
        Finding::pass("it drops all", line)
    } else {
        Finding::fail("it keeps the runtime's default capabilities", line)
    }
}

/// `user` is `UID[:GID]` or a name.
pub fn non_root(user: &str, line: Option<usize>) -> Finding {
    let uid = user.split(':').next().unwrap_or_default();
    if uid.is_empty() {
        return Finding::unknown("it names no user, so its image chooses", line);
    }
    let number = uid.parse::<u32>();
    if uid == "root" || number == Ok(0) {
        Finding::fail("it runs as root", line)
    } else if number.is_ok() {
        Finding::pass(format!("it runs as uid {uid}"), line)
    } else {
        Finding::unknown(format!("the uid of `{uid}` cannot be told from here"), line)
    }
}

/// `options` is Docker's `security_opt`.
pub fn seccomp(options: &[String], line: Option<usize>) -> Finding {
    if options.iter().any(|option| option.starts_with('$')) {
        return Finding::unknown("its `security_opt` has a variable in it", line);
    }
    let last_profile = options
        .iter()
        .rev()
        .find_map(|option| option.strip_prefix("seccomp")?.strip_prefix([':', '=']));
    match last_profile {
        Some("unconfined") => Finding::fail("it is unconfined", line),
        None | Some("builtin" | "default") => {
            Finding::pass("it has the engine's default profile", line)
        }
        Some(profile) => custom_seccomp_profile(profile, line),
    }
}

/// `profile` is either the profile's JSON or the path of a file that holds it.
fn custom_seccomp_profile(profile: &str, line: Option<usize>) -> Finding {
    let Ok(json) = serde_json::from_str::<serde_json::Value>(profile) else {
        return Finding::unknown(format!("its profile is in {profile}"), line);
    };
    match json["defaultAction"].as_str() {
        Some("SCMP_ACT_ALLOW" | "SCMP_ACT_LOG") => {
            Finding::fail("its profile allows every call that it does not list", line)
        }
        _ => Finding::pass("it has a profile of its own", line),
    }
}

/// `options` is Docker's `security_opt`.
pub fn has_no_new_privileges(options: &[String]) -> bool {
    options.iter().any(|option| {
        let value = option.strip_prefix("no-new-privileges");
        matches!(value, Some("" | ":true" | "=true"))
    })
}

pub fn read_only_root(is_read_only: bool, line: Option<usize>) -> Finding {
    if is_read_only {
        Finding::pass("its root is read-only", line)
    } else {
        Finding::fail("its root is writable", line)
    }
}

pub fn host_namespaces(shared: &[HostNamespace]) -> Finding {
    let Some(first) = shared.first() else {
        return Finding::pass("it shares none", None);
    };
    let names: Vec<&str> = shared.iter().map(|namespace| namespace.name).collect();
    Finding::fail(
        format!("it shares the host's {}", names.join(", ")),
        first.line,
    )
}

pub fn looks_like_secret(name: &str, value: &str) -> bool {
    if value.is_empty() {
        return false;
    }
    if reqwest::Url::parse(value).is_ok_and(|url| url.password().is_some()) {
        return true;
    }
    let name = name.to_uppercase();
    // Official images give these names to the public key that signs their sources.
    if name.ends_with("GPG_KEY") || name.ends_with("PUBLIC_KEY") {
        return false;
    }
    let last_word = name.rsplit(['_', '-']).next().unwrap_or_default();
    SECRET_WORDS.contains(&last_word) || last_word.ends_with("PASSWORD")
}
