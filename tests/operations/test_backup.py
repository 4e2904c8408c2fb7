import io
import tarfile
from pathlib import Path

import pytest

from fidopt.contracts.errors import Refusal
from fidopt_server import backups
from fidopt_server.backups import restore_backup, verify_backup, write_backup
from fidopt_server.commands import admin
from fidopt_server.database.files import KEY_COLUMNS
from fidopt_server.database.schema import all_tables
from fidopt_server.settings import ServerSettings
from fidopt_server.site import Site, delete_discarded_files
from fidopt_server.uploads.stored import reclaim_chunks
from tests.organising.hosts import Host, challenge_of
from tests.support.commands import fidopt, refused
from tests.support.scores import metrics_of
from tests.support.waiting import wait_for

BOARD = "/api/v1/challenges/liver/phases/test/board"


def fill(host):
    host.build()
    host.apply(challenge_of())
    for name, dice in (("first", 0.9), ("sécond", 0.8)):
        host.enter("team-a", name, metrics_of(dice=[dice, 0.5], nsd=[dice, 0.5]))


def files_of(site):
    return {key: site.files.get(key) for key in site.files.keys()}  # noqa: SIM118


def backup_of(host):
    write_backup(host.site, archive := io.BytesIO())
    return archive.getvalue()


@pytest.mark.parametrize("moves", ["sqlite to postgres", "postgres to sqlite"])
def test_a_restored_server_has_the_same_boards_files_and_tokens(workspace, postgres, moves):
    old, new = (postgres.new_database() if kind == "postgres" else "" for kind in moves.split(" to "))
    with Host(workspace / "old", old or None) as host:
        fill(host)
        board, files, headers = host.board(), files_of(host.site), host.admin.headers
        fidopt("admin", "backup", "saved.tar", env={"FIDOPT_SERVER": workspace / "old", "FIDOPT_DATABASE_URL": old})
    assert (workspace / "saved.tar").stat().st_mode & 0o077 == 0

    settings = {"FIDOPT_SERVER": workspace / "new", "FIDOPT_DATABASE_URL": new}
    fidopt("admin", "restore", "saved.tar", env=settings)

    with Host(workspace / "new", new or None, admin="second-admin") as host:
        assert len(board["ranked"]) == 2 and host.board() == board
        assert files and files_of(host.site) == files
        assert host.visitor.get("/api/v1/challenges/liver/status", headers=headers).is_success
        host.enter("team-b", "third", metrics_of(dice=[0.1, 0.1], nsd=[0.1, 0.1]))
        assert host.ranks() == {"first": 1, "sécond": 2, "third": 3}
    assert "a restore would destroy" in refused("admin", "restore", "saved.tar", env=settings)


def test_files_move_into_a_bucket(workspace, s3):
    with Host(workspace / "old") as host:
        fill(host)
        archive, files = backup_of(host), files_of(host.site)
    bucket = {name.removeprefix("FIDOPT_").lower(): value for name, value in s3.new_bucket().items()}
    restore_backup(site := Site(ServerSettings(server=workspace / "new", **bucket)), io.BytesIO(archive))
    assert site.files.folder is None and files_of(site) == files


def test_a_damaged_backup_restores_no_row_and_a_whole_one_then_does(workspace):
    with Host(workspace / "old") as host:
        fill(host)
        archive = backup_of(host)
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        inside = opened.getmember("rows.jsonl").offset_data + 20
    site = Site(ServerSettings(server=workspace / "new"))
    for damaged in (archive[:inside], archive[:inside] + b"X" + archive[inside + 1 :], b"", b"not an archive"):
        with pytest.raises(Refusal, match="not a whole backup"):
            restore_backup(site, io.BytesIO(damaged))
    with pytest.raises(Refusal, match="A later fidopt"):
        restore_backup(site, io.BytesIO(archive.replace(b'{"format": 1', b'{"format": 2', 1)))
    assert restore_backup(site, io.BytesIO(archive)).rows > 10


def test_a_backup_of_the_wrong_folder_is_refused(workspace):
    assert "No server has used" in refused("admin", "backup", "saved.tar", env={"FIDOPT_SERVER": workspace / "none"})
    assert not (workspace / "saved.tar").exists()


def test_every_column_that_names_a_file_is_known_to_backups():
    columns = {(table.name, column.name) for table in all_tables().tables.values() for column in table.columns}
    known = {(table, column) for table, names in KEY_COLUMNS.items() for column in names}
    others = {("stored_files", "key"), ("discarded_files", "key"), ("submissions", "request_key")}
    assert {each for each in columns if each[1].endswith("key")} - others <= known <= columns


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[::-1])])
def test_a_backup_fails_on_a_damaged_file_until_it_is_back_or_given_up(workspace, monkeypatch, damage):
    monkeypatch.setenv("FIDOPT_SERVER", str(workspace / "old"))
    with Host(workspace / "old") as host:
        host.upload("sample", "sample.csv", b"sound")
        [file] = (host.site.files.folder / key for key in host.site.files.keys())  # noqa: SIM118
        damage(file)
        with pytest.raises(Refusal, match=file.name):
            write_backup(host.site, cut_short := io.BytesIO())
        with pytest.raises(Refusal, match="not a whole backup"):
            verify_backup(io.BytesIO(cut_short.getvalue()))
        file.write_bytes(b"sound")
        assert verify_backup(io.BytesIO(backup_of(host))).files == 1
        damage(file)
        with pytest.raises(Refusal, match="--give-up"):
            admin.check_files()
        admin.check_files(give_up=True)
        assert "0 files, without the 1 lost" in str(verify_backup(io.BytesIO(backup_of(host))))
        file.write_bytes(b"sound")
        admin.check_files()
        assert verify_backup(io.BytesIO(backup_of(host))).files == 1


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_file_that_the_site_deletes_during_a_backup_is_in_it(workspace, request, monkeypatch, database):
    url = request.getfixturevalue("postgres").new_database() if database == "postgres" else None
    with Host(workspace / "old", url) as host:
        upload, dump_rows = host.upload("sample", "sample.csv", b"short-lived"), backups.dump_rows

        def dump_then_delete(*arguments):
            count = dump_rows(*arguments)
            host.admin.delete(f"/api/v1/uploads/{upload}").raise_for_status()
            reclaim_chunks(host.site)
            delete_discarded_files(host.site)
            return count

        monkeypatch.setattr(backups, "dump_rows", dump_then_delete)
        archive = backup_of(host)
        wait_for(lambda: delete_discarded_files(host.site), "the deletion to go ahead")
        assert files_of(host.site) == {}
    assert verify_backup(io.BytesIO(archive)).files == 1 and b"short-lived" in archive
    with pytest.raises(Refusal, match="not a whole backup"):
        verify_backup(io.BytesIO(archive.replace(b"short-lived", b"short-loved")))
