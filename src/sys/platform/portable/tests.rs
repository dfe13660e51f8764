use tempfile::TempDir;

use super::*;

fn short_directory() -> TempDir {
    TempDir::new_in(SHORT_TEMPORARY_DIRECTORY).unwrap()
}

#[tokio::test]
async fn a_socket_can_be_bound_and_reached_however_deep_its_directory_lies() {
    let root = short_directory();
    for length in (60..120).chain([250]) {
        let directory = root.path().join("d".repeat(length));
        fs::create_directory(&directory).unwrap();
        let path = LinkedPath::new(&directory, "test.sock").unwrap();
        let used = path.as_path().to_owned();
        let _listener = UnixListener::bind(&used).unwrap();
        drop(path);
        assert!(used.as_os_str().len() < 104);
        assert!(used.starts_with(&directory) || !used.ancestors().nth(2).unwrap().exists(), "the link is left");
        assert!(directory.join("test.sock").exists());
        UnixStream::connect(LinkedPath::new(&directory, "test.sock").unwrap().as_path()).unwrap();
    }
}

#[test]
fn a_deep_directory_that_is_missing_is_reported_as_missing() {
    let root = short_directory();
    let path = LinkedPath::new(&root.path().join("d".repeat(200)), "test.sock").unwrap();
    assert_eq!(UnixStream::connect(path.as_path()).unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_private_socket_is_replaced_only_if_nobody_listens() {
    let root = short_directory();
    let (live, dead) = (root.path().join("private/live.sock"), root.path().join("private/dead.sock"));
    let _listener = bind_in_private_directory(&live).unwrap();
    assert_eq!(bind_in_private_directory(&live).unwrap_err().kind(), ErrorKind::AddrInUse);

    drop(UnixListener::bind(&dead).unwrap());
    let _listener = bind_in_private_directory(&dead).unwrap();
    UnixStream::connect(&dead).unwrap();
}

#[tokio::test]
async fn a_private_socket_is_not_put_behind_a_link_or_where_others_can_enter() {
    let root = short_directory();
    let [open, private, link] = ["open", "private", "link"].map(|name| root.path().join(name));
    fs::create_directory(&open).unwrap();
    std::fs::set_permissions(&open, Permissions::from_mode(0o755)).unwrap();
    fs::create_directory(&private).unwrap();
    symlink(private, &link).unwrap();
    for directory in [open, link] {
        let error = bind_in_private_directory(&directory.join("test.sock")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    }
}

#[test]
fn a_hole_never_reaches_into_the_bytes_beside_it() {
    assert_eq!(whole_blocks(4096..12288, 4096), 4096..12288);
    assert_eq!(whole_blocks(1..12287, 4096), 4096..8192);
    assert!(whole_blocks(1..8191, 4096).is_empty() && whole_blocks(10..20, 4096).is_empty());
}

#[test]
fn a_write_makes_progress_with_and_without_pwritev() {
    let file = tempfile::tempfile().unwrap();
    let parts = [&b""[..], b"ab", b"cd"].map(IoSlice::new);
    assert_eq!(write_vectored_at(&file, &parts, 0).unwrap(), 4);
    assert_eq!(write_first_part_at(&file, &parts, 4).unwrap(), 2);
    assert_eq!(io::read_to_string(file).unwrap(), "abcdab");
}

#[test]
fn a_write_of_over_two_gibibytes_is_done_in_parts() {
    let part = vec![0; 4 << 20];
    let written = write_vectored_at(&tempfile::tempfile().unwrap(), &[IoSlice::new(&part); 512], 0);
    assert_eq!(written.unwrap(), part.len());
}

#[test]
fn a_mount_point_is_told_from_a_plain_directory() {
    let root = short_directory();
    assert!(is_mount_point("/".as_ref()) && is_mount_point("/dev".as_ref()));
    assert!(!is_mount_point(root.path()) && !is_mount_point(&root.path().join("missing")));
}

/// These are the names that LMDB, built with `MDB_USE_POSIX_SEM`, gave to the semaphores of such a file.
#[test]
fn semaphores_are_named_as_lmdb_names_them() {
    assert_eq!(lmdb_semaphore_names(65024, 10160120), [c"/MDBr}8kYAlXf)(", c"/MDBw}8kYAlXf)("].map(CString::from));
}
