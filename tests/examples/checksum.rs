use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::example::{Example, stderr, stdout_of};

static CHECKSUM: LazyLock<Example> = LazyLock::new(|| Example::build("checksum"));

/// A scratch folder of files that each hold their own name.
fn folder_of<P: AsRef<Path>>(names: &[P]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for name in names {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name.as_ref().as_os_str().as_bytes()).unwrap();
    }
    dir
}

fn checksum(dir: impl AsRef<Path>) -> Command {
    let mut command = CHECKSUM.command();
    command.arg(dir.as_ref());
    command
}

/// Asserts that `sums` is what `sha256sum` prints for these files of `dir`, in this order.
#[track_caller]
fn assert_sums<P: AsRef<Path>>(sums: &[u8], dir: impl AsRef<Path>, names: &[P]) {
    let paths = names.iter().map(|name| dir.as_ref().join(name));
    let expected = stdout_of(Command::new("sha256sum").args(paths));
    assert_eq!(OsStr::from_bytes(sums), OsStr::from_bytes(&expected));
}

#[test]
fn prints_what_sha256sum_prints_in_order_of_name() {
    let names = [".hidden", "big", "empty", "sub/deep/file", "sub/file", "z"];
    let dir = folder_of(&names);
    let many_reads: Vec<_> = (0..=250).cycle().take(1_000_003).collect();
    fs::write(dir.path().join("big"), many_reads).unwrap();
    fs::write(dir.path().join("empty"), "").unwrap();

    assert_sums(&stdout_of(&mut checksum(&dir)), &dir, &names);
}

#[test]
fn sha256sum_accepts_odd_names() {
    // Each is used for DIR too, so that it comes both first and last in a printed path.
    let names = [
        &b"back\\slash"[..],
        b"not\\na newline",
        b"new\nline",
        b"return\r",
        b" space ",
        b"-",
        b"--dash",
        b"*star",
        b"tab\tescape\x1b",
        b"latin-1 caf\xe9",
        "\u{8682}\u{8681}".as_bytes(),
    ]
    .map(|name| Path::new(OsStr::from_bytes(name)));
    let dir = folder_of(&names.map(|name| name.join(name)));

    let mut sums = Vec::new();
    for name in names {
        sums.extend(stdout_of(checksum("--").arg(name).current_dir(&dir)));
    }
    fs::write(dir.path().join("sums"), sums).unwrap();

    let mut check = Command::new("sha256sum");
    let verdicts = stdout_of(check.args(["--strict", "-c", "sums"]).current_dir(&dir));
    let accepted = String::from_utf8_lossy(&verdicts).matches(": OK\n").count();
    assert_eq!(accepted, names.len());
}

#[test]
fn skips_links_fifos_and_sockets() {
    let dir = folder_of(&["file"]);
    let path = |name| dir.path().join(name);
    for (link, target) in [("to-file", "file"), ("up", "."), ("loop", "loop"), ("dead", "gone")] {
        symlink(target, path(link)).unwrap();
    }
    stdout_of(Command::new("mkfifo").arg(path("fifo")));
    UnixListener::bind(path("socket")).unwrap();

    assert_sums(&stdout_of(&mut checksum(&dir)), &dir, &["file"]);
}

#[test]
fn skips_the_files_that_it_is_writing_under_any_name() {
    let names = ["a", "sub/sums", "z"];
    let dir = folder_of(&names);
    let path = |name| dir.path().join(name);
    let [sums, errors] = ["sums", "errors"].map(|name| File::create(path(name)).unwrap());
    fs::hard_link(path("sums"), path("alias")).unwrap();

    assert!(checksum(&dir).stdout(sums).stderr(errors).status().unwrap().success());

    assert_sums(&fs::read(path("sums")).unwrap(), &dir, &names);
}

#[test]
fn follows_dir_itself_if_it_is_a_link() {
    let dir = folder_of(&["real/file"]);
    let link = dir.path().join("link");
    symlink("real", &link).unwrap();

    assert_sums(&stdout_of(&mut checksum(&link)), &link, &["file"]);
}

/// Root reads everything, unless it gives up the capabilities that override permissions.
fn bound_by_permissions(command: &Command) -> Command {
    let mut bound = Command::new("setpriv");
    if rustix::process::geteuid().is_root() {
        bound.args(["--inh-caps=-all", "--bounding-set=-all"]);
    }
    bound.arg(command.get_program()).args(command.get_args());
    bound
}

#[test]
fn names_what_it_cannot_read_and_hashes_the_rest() {
    let locked = "m\x1b[2J\n";
    for file_or_folder in [locked, &format!("{locked}/file")] {
        let dir = folder_of(&["a", file_or_folder, "z"]);
        let chmod =
            |mode| fs::set_permissions(dir.path().join(locked), Permissions::from_mode(mode));

        chmod(0o000).unwrap();
        let output = bound_by_permissions(&checksum(".")).current_dir(&dir).output().unwrap();
        chmod(0o700).unwrap();

        let message = r#"checksum: cannot read "./m\u{1b}[2J\n": Permission denied (os error 13)"#;
        assert_eq!(stderr(&output), format!("{message}\n"));
        assert_eq!(output.status.code(), Some(1));
        let readable = stdout_of(Command::new("sha256sum").args(["./a", "./z"]).current_dir(&dir));
        assert_eq!(output.stdout, readable);
    }
}

#[test]
fn says_why_dir_cannot_be_walked() {
    let dir = folder_of(&["file"]);
    for (name, cause) in [("missing", "No such file"), ("file", "Not a directory")] {
        let output = checksum(name).current_dir(&dir).output().unwrap();

        assert_eq!(output.status.code(), Some(1));
        assert_eq!(output.stdout, b"");
        let expected = format!(r#"checksum: cannot read "{name}/": {cause}"#);
        assert!(stderr(&output).starts_with(&expected), "{output:?}");
    }
}

#[test]
fn refuses_zero_jobs() {
    let dir = folder_of(&["file"]);
    let output = checksum(&dir).arg("--jobs=0").output().unwrap();

    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("invalid value '0' for '--jobs"));
}

#[test]
fn stops_quietly_when_nobody_reads_stdout() {
    let dir = folder_of(&["file"]);
    let (stdout, _) = UnixStream::pair().unwrap();
    // Unlike closing the other end, this holds even if another test's child has inherited it.
    stdout.shutdown(Shutdown::Write).unwrap();
    let output = checksum(&dir).stdout(OwnedFd::from(stdout)).output().unwrap();

    assert_eq!(stderr(&output), "");
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn says_so_when_stdout_is_full() {
    let dir = folder_of(&["file"]);
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = checksum(&dir).stdout(full).output().unwrap();

    assert!(stderr(&output).contains("No space left"), "{output:?}");
    assert_eq!(output.status.code(), Some(1));
}

/// Asserts that `count` files of `size` bytes are all hashed under `ulimit -n`.
#[track_caller]
fn assert_fits_in(open_files: u32, count: usize, size: usize, options: &[&str]) {
    let dir = TempDir::new().unwrap();
    let first = dir.path().join("0");
    fs::write(&first, vec![7; size]).unwrap();
    for n in 1..count {
        fs::hard_link(&first, dir.path().join(n.to_string())).unwrap();
    }

    let mut command = CHECKSUM.command_with_open_files(open_files);
    let sums = String::from_utf8(stdout_of(command.arg(dir.path()).args(options))).unwrap();

    assert_eq!(sums.lines().count(), count);
    let sum = stdout_of(Command::new("sha256sum").arg(first));
    assert!(sums.lines().all(|line| line.as_bytes()[..64] == sum[..64]));
}

#[test]
fn hashes_20_000_files_with_64_descriptors() {
    assert_fits_in(64, 20_000, 1, &[]);
}

#[test]
fn fewer_jobs_need_fewer_descriptors() {
    assert_fits_in(12, 16, 256 * 1024, &["--jobs=1"]);
}
