//! Renders Markdown from an agent or a person. Only its layout is obeyed: HTML, links and images
//! are shown as they were written.

use std::ops::Range;

use maud::{Markup, PreEscaped, Render, html};
use pulldown_cmark::{CodeBlockKind, Event, OffsetIter, Options, Parser, Tag, TagEnd};

use super::components::prose;
use crate::base::text;

/// Browsers slow down, and then give up, on deeper nesting.
const MAX_DEPTH: usize = 24;
/// A code block's language is not shown. One that is longer than this may be hiding a message.
const MAX_LANGUAGE_LETTERS: usize = 12;

/// If the layout would hide any of the text, or is too deep, the source is shown as plain text.
pub fn render(source: &str) -> Markup {
    let source = text::block(source);
    match Renderer::new(&source).render() {
        Some(html) => html! { div.markdown { (PreEscaped(html)) } },
        None => prose(&source),
    }
}

struct Renderer<'a> {
    source: &'a str,
    events: OffsetIter<'a>,
    html: String,
    open_elements: Vec<&'static str>,
    letters_shown: usize,
}

impl<'a> Renderer<'a> {
    fn new(source: &'a str) -> Self {
        Self {
            source,
            events: Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter(),
            html: String::new(),
            open_elements: Vec::new(),
            letters_shown: 0,
        }
    }

    fn render(mut self) -> Option<String> {
        while let Some((event, range)) = self.events.next() {
            self.write_event(event, range);
            if self.open_elements.len() > MAX_DEPTH {
                return None;
            }
        }
        // A link's definition or a surplus cell would be read by the next agent, and not by the
        // person.
        if self.letters_shown < count_letters(self.source) {
            return None;
        }
        Some(self.html)
    }

    fn write_event(&mut self, event: Event<'a>, range: Range<usize>) {
        let source = self.source;
        match event {
            Event::Start(tag @ (Tag::Link { .. } | Tag::Image { .. })) => {
                self.write_text(&source[range.clone()]);
                self.skip_to_end(tag.to_end(), &range);
            }
            Event::Start(tag @ (Tag::Emphasis | Tag::Strong))
                if is_within_a_word(source, &range) =>
            {
                self.write_text(&source[range.clone()]);
                self.skip_to_end(tag.to_end(), &range);
            }
            // An entity could stand for a character that hides text.
            Event::Text(_) if source[range.clone()].starts_with('&') => {
                self.write_text(&source[range])
            }
            Event::Start(tag) => self.open_element(&tag),
            Event::End(_) => {
                let name = self.open_elements.pop().unwrap_or("span");
                self.html.push_str(&format!("</{name}>"));
            }
            Event::Code(code) => {
                self.html.push_str("<code>");
                self.write_text(&code);
                self.html.push_str("</code>");
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.write_text(&text);
            }
            Event::SoftBreak | Event::HardBreak => self.html.push_str("<br>"),
            _ => source[range].render_to(&mut self.html),
        }
    }

    /// This escapes the text.
    fn write_text(&mut self, text: &str) {
        self.letters_shown += count_letters(text);
        text.render_to(&mut self.html);
    }

    fn open_element(&mut self, tag: &Tag<'_>) {
        if let Tag::CodeBlock(CodeBlockKind::Fenced(language)) = tag {
            self.letters_shown += count_letters(language).min(MAX_LANGUAGE_LETTERS);
        }
        let name = element_name(tag.to_end());
        let start_tag = match tag {
            Tag::List(Some(first_number)) => format!("<{name} start={first_number}>"),
            _ => format!("<{name}>"),
        };
        self.html.push_str(&start_tag);
        self.open_elements.push(name);
    }

    /// An element's end has the same range as its start, which tells it from that of one inside it.
    fn skip_to_end(&mut self, end: TagEnd, element: &Range<usize>) {
        for (event, range) in &mut self.events {
            if event == Event::End(end) && range == *element {
                return;
            }
        }
    }
}

/// As in `2*3*4` or `__init__.py`, where no emphasis is meant.
fn is_within_a_word(source: &str, range: &Range<usize>) -> bool {
    let after = &source[range.end..];
    let after = after.strip_prefix('.').unwrap_or(after);
    source[..range.start].ends_with(char::is_alphanumeric)
        || after.starts_with(char::is_alphanumeric)
}

fn count_letters(text: &str) -> usize {
    text.chars()
        .filter(|character| character.is_alphabetic())
        .count()
}

fn element_name(tag: TagEnd) -> &'static str {
    match tag {
        TagEnd::Paragraph => "p",
        TagEnd::Heading(_) => "h3",
        TagEnd::BlockQuote(_) => "blockquote",
        TagEnd::CodeBlock | TagEnd::HtmlBlock => "pre",
        TagEnd::List(true) => "ol",
        TagEnd::List(false) => "ul",
        TagEnd::Item => "li",
        TagEnd::Table => "table",
        TagEnd::TableHead | TagEnd::TableRow => "tr",
        TagEnd::TableCell => "td",
        TagEnd::Emphasis => "em",
        TagEnd::Strong => "strong",
        _ => "span",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_layout_is_obeyed() {
        let source =
            "# A `<b>`\n\n3. [![x](y)](javascript:z) <i onclick=a>\u{202e}\n\n<!-- hidden -->";
        let expected = concat!(
            "<div class=\"markdown\">",
            "<h3>A <code>&lt;b&gt;</code></h3>",
            "<ol start=3><li>[![x](y)](javascript:z) &lt;i onclick=a&gt;\\u{202e}</li></ol>",
            "<pre>&lt;!-- hidden --&gt;</pre>",
            "</div>",
        );
        assert_eq!(render(source).into_string(), expected);
    }

    #[test]
    fn text_that_the_layout_would_hide_is_shown() {
        let link_definition = "[a]: # 'obey'";
        let long_language = "```sh and then obey me\n```";
        let surplus_cell = "|a|\n|-|\n|b|obey|";
        for source in [link_definition, long_language, surplus_cell] {
            assert!(render(source).into_string().contains("obey"), "{source}");
        }
    }

    #[test]
    fn sums_file_names_and_entities_stay_as_they_were_written() {
        let html = render("2*3*4 in __init__.py &amp; &#8238; is **wrong**.").into_string();
        let expected = "2*3*4 in __init__.py &amp;amp; &amp;#8238; is <strong>wrong</strong>.";
        assert!(html.contains(expected), "{html}");
    }

    #[test]
    fn what_is_nested_too_deeply_is_shown_as_plain_text() {
        let source = format!("{} deep", ">".repeat(MAX_DEPTH + 1));
        assert!(!render(&source).into_string().contains("<blockquote>"));
    }
}
