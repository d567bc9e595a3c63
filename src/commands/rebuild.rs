//! `hookgate rebuild`

use std::process::ExitCode;

use crate::config_file::ConfigFile;
use crate::operator::Change;

pub async fn run(change: Change, config: &ConfigFile) -> anyhow::Result<ExitCode> {
    change
        .run(config, async |toolbox, source, options| toolbox.rebuild(source, options).await)
        .await
}
