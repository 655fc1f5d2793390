//! Finding `sprocket` commands in Markdown.

/// How a command line may start the binary.
const SPELLINGS: [&str; 4] = ["sprocket", "target/release/sprocket", "./sprocket", "cargo run --release --"];

#[derive(Debug, PartialEq)]
pub(super) struct Shown {
    pub(super) line_number: usize,
    /// A line for the shell, without its comment, in which the binary is spelled `sprocket`.
    pub(super) text: String,
}

impl Shown {
    /// For each `sprocket` in the line, the words that follow it.
    pub(super) fn invocations(&self) -> Vec<Vec<&str>> {
        let commands = self.text.split(" | ").flat_map(|piped| piped.split(" && ")).flat_map(|part| part.split("$("));
        let words = commands
            .map(|command| command.split_whitespace().skip_while(|word| word.contains('=')).collect::<Vec<_>>());
        words.filter_map(|words| Some(words.strip_prefix(&["sprocket"])?.to_vec())).collect()
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Page {
    /// The commands of each code block that has any.
    pub(super) blocks: Vec<Vec<Shown>>,
    /// Those in backticks, in running text or a table.
    pub(super) spans: Vec<Shown>,
}

pub(super) fn read(markdown: &str) -> Page {
    let (mut page, mut lines) = (Page::default(), (1..).zip(markdown.lines().map(str::trim)));
    while let Some((line_number, line)) = lines.next() {
        if line.starts_with("```") {
            let block = commands_in(lines.by_ref().take_while(|(_, line)| !line.starts_with("```")));
            page.blocks.extend(Some(block).filter(|block| !block.is_empty()));
        } else {
            let spans = line.split('`').skip(1).step_by(2).filter(|span| span.contains(' '));
            page.spans.extend(spans.filter_map(|span| command(line_number, span)));
        }
    }
    page
}

fn commands_in<'a>(mut lines: impl Iterator<Item = (usize, &'a str)>) -> Vec<Shown> {
    let mut commands = Vec::new();
    while let Some((line_number, line)) = lines.next() {
        let mut line = line.to_owned();
        while line.ends_with('\\') {
            line.pop();
            line += lines.next().map_or("", |(_, line)| line);
        }
        commands.extend(command(line_number, line.strip_prefix("$ ").unwrap_or(&line)));
    }
    commands
}

fn command(line_number: usize, line: &str) -> Option<Shown> {
    let mut text = format!(" {} ", line.split(" #").next()?);
    for spelling in SPELLINGS {
        text = text.replace(&format!(" {spelling} "), " sprocket ");
    }
    let shown = Shown { line_number, text: text.trim().trim_end_matches(" &").to_owned() };
    // A server's ready line starts with its name too.
    let is_command = shown.invocations().iter().any(|words| !words.is_empty() && words[0] != "is");
    is_command.then_some(shown)
}

#[test]
fn commands_are_found_in_blocks_and_in_text() {
    let page = read(
        "Run `sprocket doctor`, not `sprocket` or `mqadmin x`.\n\
         ```sh\n\
         cargo run --release -- serve  # starts it\n\
         # sprocket is ready\n\
         sprocket is ready: here\n\
         docker run sprocket serve\n\
         seq 3 | A=1 target/release/sprocket send \\\n  t\n\
         ```\n",
    );
    let shown = |line_number, text: &str| Shown { line_number, text: text.into() };
    assert_eq!(page.spans, [shown(1, "sprocket doctor")]);
    assert_eq!(page.blocks, [[shown(3, "sprocket serve"), shown(7, "seq 3 | A=1 sprocket send t")]]);
    assert_eq!(page.blocks[0][1].invocations(), [["send", "t"]]);
}
