# SPDX-License-Identifier: GPL-2.0
"""Which of Debian's kernels the bench picks."""

import pytest

from harness import cache, kernel, releases
from harness.host import BenchError
from harness.packaged import PackagedKernel
from harness.releases import Release


def release(name):
    upstream = name.replace("-", "~")
    return Release("suite", f"{name.partition('-')[0]}+deb13", f"{upstream}-1~bpo13+1")


def archive(*names):
    return [
        (package, each.version)
        for each in map(release, names)
        for package in (*each.flavour_packages(), *each.build_packages(), each.source_package())
    ]


def names(found):
    return [each.name for each in found]


def test_releases_from_the_supported_series_on_are_sorted_by_version():
    available = archive("7.10.1", "7.3.10", "7.2.12", "7.3.9", "7.3-rc7", "6.12.117", "7.4-rc1")
    found = releases.complete("suite", available)
    assert names(found) == ["7.3-rc7", "7.3.9", "7.3.10", "7.4-rc1", "7.10.1"]


def test_a_release_whose_image_is_not_signed_yet_is_left_out():
    unsigned = [entry for entry in archive("7.3.9") if "binary" not in entry[0]]
    assert names(releases.complete("suite", archive("7.3.8") + unsigned)) == ["7.3.8"]


def test_the_meta_packages_release_comes_first_and_then_the_newest():
    available = archive("7.3.4", "7.3.8", "7.3.9")
    available.append(("linux-image-cloud-amd64", release("7.3.8").version))
    assert names(releases.by_preference("suite", available)) == ["7.3.8", "7.3.9", "7.3.4"]


def test_a_declined_release_is_passed_over(monkeypatch):
    refusals = {"7.4.1": "it differs"}
    monkeypatch.setattr(PackagedKernel, "refusal", lambda self: refusals.get(self.release.name))
    assert kernel.first_accepted([release("7.4.1"), release("7.3.9")]).name == "7.3.9"
    with pytest.raises(BenchError, match=r"unsupported kernel.*tried 7\.4\.1\ncure: "):
        kernel.first_accepted([release("7.4.1")])


def test_a_release_is_found_by_any_of_its_names_and_a_wrong_name_lists_them(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "directory", lambda: tmp_path)
    monkeypatch.setattr(releases, "offered", lambda: map(release, ("7.3.4", "7.3.40")))
    for name in ("7.3.4", "7.3.4+deb13-cloud-amd64", "7.3.4-1~bpo13+1"):
        assert releases.named(name) == release("7.3.4")
    with pytest.raises(BenchError, match=r"cure: pick one of 7\.3\.4, 7\.3\.40"):
        releases.named("7.3")


def test_the_guest_runs_the_selected_release(guest):
    assert f"Debian {kernel.selected().version} " in guest.run("uname -v").stdout
