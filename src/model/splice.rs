//! Adds to the config's text, leaving its comments and its layout as they are.
//!
//! Each returns `None` if the part that it must change is written in braces.

/// `entry`, unindented, goes at the end of a top-level section. A section that is not there is made.
pub fn add_entry(config: &str, section: &str, entry: &str) -> Option<String> {
    let mut lines: Vec<String> = config.lines().map(String::from).collect();
    let Some(start) = lines.iter().position(|line| has_key(line, 0, section)) else {
        return Some(format!(
            "{}\n\n{section}:\n{}\n",
            config.trim_end(),
            indented(entry, 2)
        ));
    };
    let (end, depth) = block(&lines, start)?;
    lines.insert(end, indented(entry, depth));
    Some(lines.join("\n") + "\n")
}

/// `item` goes into the list under one of an agent's keys.
pub fn add_item(config: &str, agent: &str, key: &str, item: &str) -> Option<String> {
    let mut lines: Vec<String> = config.lines().map(String::from).collect();
    let find = |lines: &[String], start: usize, key| {
        let (end, depth) = block(lines, start)?;
        Some((
            (start..end).find(|line| has_key(&lines[*line], depth, key)),
            end,
            depth,
        ))
    };
    let agent = find(
        &lines,
        lines.iter().position(|line| has_key(line, 0, "agents"))?,
        agent,
    )?
    .0?;
    match find(&lines, agent, key)? {
        (None, end, depth) => lines.insert(end, indented(&format!("{key}: [{item}]"), depth)),
        (Some(line), ..) => match lines[line].split_once('[') {
            Some((before, rest)) => {
                lines[line] = format!(
                    "{before}[{item}{}{rest}",
                    if rest.trim_start().starts_with(']') {
                        ""
                    } else {
                        ", "
                    }
                )
            }
            None => {
                let first = lines
                    .get(line + 1)
                    .filter(|next| next.trim_start().starts_with("- "))?;
                lines.insert(line + 1, indented(&format!("- {item}"), depth_of(first)));
            }
        },
    }
    Some(lines.join("\n") + "\n")
}

/// Where the lines under a key end, and how deep they are.
fn block(lines: &[String], start: usize) -> Option<(usize, usize)> {
    let is_content = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    lines[start]
        .split_once(':')
        .filter(|(_, rest)| !is_content(rest))?;
    let own = depth_of(&lines[start]);
    let inside = (start + 1..lines.len())
        .take_while(|line| !is_content(&lines[*line]) || depth_of(&lines[*line]) > own);
    let depth = inside
        .clone()
        .find(|line| is_content(&lines[*line]))
        .map_or(own + 2, |line| depth_of(&lines[line]));
    Some((
        inside
            .filter(|line| depth_of(&lines[*line]) > own)
            .last()
            .unwrap_or(start)
            + 1,
        depth,
    ))
}

fn has_key(line: &str, depth: usize, key: &str) -> bool {
    depth_of(line) == depth
        && line
            .split_once(':')
            .is_some_and(|(found, _)| super::yaml::same_key(found, key))
}

fn depth_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn indented(text: &str, depth: usize) -> String {
    text.lines()
        .map(|line| format!("{:depth$}{line}", ""))
        .collect::<Vec<_>>()
        .join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "agents: # ours\n    a:\n        egress: [x] # why\n        # model: m\n    b: {kind: codex}\n\n# Next\nshared: []\n";

    #[test]
    fn comments_and_indentation_are_kept() {
        let added = add_entry(CONFIG, "agents", "c:\n  kind: claude").unwrap();
        assert_eq!(
            added,
            CONFIG.replace("codex}\n", "codex}\n    c:\n      kind: claude\n")
        );
        assert_eq!(
            add_item(CONFIG, "a", "egress", "y").unwrap(),
            CONFIG.replace("[x]", "[y, x]")
        );
        assert_eq!(
            add_item(CONFIG, "a", "skills", "y").unwrap(),
            CONFIG.replace("m\n    b", "m\n        skills: [y]\n    b")
        );
        assert_eq!(
            (
                add_item(CONFIG, "b", "egress", "y"),
                add_entry(CONFIG, "shared", "y")
            ),
            (None, None)
        );
    }
}
