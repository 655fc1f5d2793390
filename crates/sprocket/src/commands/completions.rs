//! `sprocket completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::output;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    shell: Shell,
}

pub(super) fn run(Arguments { shell }: &Arguments) -> anyhow::Result<()> {
    // Not straight to standard output, as the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut crate::Arguments::command(), "sprocket", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())
}
