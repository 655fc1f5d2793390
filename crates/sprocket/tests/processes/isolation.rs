//! Giving a test namespaces of its own, which needs root.

use std::process::Command;

const ISOLATED: &str = "TEST_IS_IN_OWN_NAMESPACES";

/// `true` inside the namespaces that `unshare` makes with these options. Outside, it first runs the calling test again
/// in there, and the caller should return.
pub(crate) fn is_isolated(options: &[&str]) -> bool {
    if std::env::var_os(ISOLATED).is_some() {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(options).arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let output = again.env(ISOLATED, "1").output().unwrap();
    let shown = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && shown.contains(" 1 passed"), "{shown}");
    false
}
