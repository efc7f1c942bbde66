"""Users, a project's admins, and which projects a cluster is open to."""

from functools import partial

from django.test import Client

from tests.integration.harness import Api
from tests.integration.web.helpers import at_once, check_refusals, project_with, push, refusal
from tests.integration.web.test_tokens import password

LOCAL = {"kind": "Cluster", "name": "local", "driver": "local"}


def test_an_operator_makes_a_user_who_can_then_log_in_until_made_inactive(api):
    created = api.post("users/", {"name": "ada", "password": "a long password", "email": "ada@example.org"}, status=201)
    token = api.post("tokens/", {"name": "x"}, status=201, headers=password("ada:a long password"))["token"]

    assert created == api.get("users/ada/") == api.get("users/")["results"][-1]
    assert "password" not in created
    assert Api(token).get("info/")["operator"] is False
    api.call("PATCH", "users/ada/", {"operator": True})
    assert Client().login(username="ada", password="a long password")
    assert Api(token).get("info/")["operator"] is True
    api.call("PATCH", "users/ada/", {"active": False})
    Api(token).get("info/", status=401)


def test_a_bad_user_is_refused(api):
    cases = [
        ({"name": "a b"}, "invalid", "name", "valid username"),
        ({"name": ".."}, "invalid", "name", "letter or a digit"),
        ({"name": "ada", "password": "password"}, "invalid", "password", "too common"),
        ({"name": "ada", "email": "ada"}, "invalid", "email", "valid email"),
    ]
    check_refusals(api, "users/", cases)
    assert refusal(api, "POST", "users/", {"name": "admin"}, 409)[1] == "name"
    assert "lock themselves out" in refusal(api, "PATCH", "users/admin/", {"operator": False}, 409)[2]


def test_an_admin_changes_their_own_project_and_no_other(api):
    (ada,), _ = project_with(api, "vision", ada="admin"), project_with(api, "speech", bobby="admin")

    assert ada.call("PUT", "projects/vision/members/bobby/", {"role": "Viewer"})["members"]["bobby"] == "viewer"
    ada.call("DELETE", "projects/vision/members/bobby/", status=204)
    assert ada.apply({"kind": "Project", "name": "vision", "description": "Ours", "members": {"ada": "admin"}})

    assert refusal(ada, "DELETE", "projects/vision/members/bobby/", status=404)[2].endswith(
        "not in the project 'vision'."
    )
    assert refusal(ada, "PUT", "projects/vision/members/boby/", {"role": "member"})[2] == "Unknown user 'boby'."
    cases = [
        ({"kind": "Project", "name": name}, "permission_denied", None, "Only operators") for name in ("speech", "new")
    ]
    check_refusals(ada, "apply/", cases, 403)
    assert ada.call("PATCH", "projects/vision/", {"members": {}})["members"] == {}


def test_members_who_are_added_at_once_are_all_kept(api):
    names = [api.post("users/", {"name": f"user{n}"}, status=201)["name"] for n in range(8)]

    at_once([partial(Api.of("admin").call, "PUT", f"projects/default/members/{n}/", {"role": "member"}) for n in names])

    assert sorted(api.get("projects/default/")["members"]) == names


def test_the_built_in_cluster_is_open_only_to_the_projects_that_an_operator_names(api, scheduler, tmp_path):
    ada = Api.of("ada")
    api.apply({"kind": "Project", "name": "vision", "members": {"ada": "admin"}})
    push(ada, "data")
    words = "local is not open to the project vision"

    assert api.get("clusters/local/")["projects"] == ["default"]
    check_refusals(ada, "tasks/", [({"command": "true"}, "never_fits", "clusters", words)])
    check_refusals(ada, "services/", [({"name": "x", "command": "true"}, "never_fits", "clusters", words)])
    assert "not open" in refusal(ada, "POST", "packages/x/register/", {"source": f"local:{tmp_path}"}, 403)[2]
    assert "not open" in refusal(ada, "PUT", "packages/data/versions/1/copies/local/", status=403)[2]

    api.apply(LOCAL | {"projects": ["default", "vision"]})
    assert scheduler.finish(ada.start("true"))["state"] == "succeeded"


def test_leaving_the_list_out_never_opens_a_cluster(api):
    def projects(**fields):
        api.apply(LOCAL | fields)
        return api.get("clusters/local/")["projects"]

    assert [projects(), projects(projects=None), projects(projects=[])] == [["default"], ["default"], []]
    assert [projects(projects="All"), projects(), projects(projects="default")] == [None, None, ["default"]]
    check_refusals(api, "apply/", [(LOCAL | {"projects": ["defalt"]}, "unknown_project", "projects.0", "'default'?")])


def test_a_job_that_waits_follows_a_change_of_the_list(api, scheduler):
    project_with(api, "vision")
    theirs, ours = api.start("true", project="vision"), api.start("true")
    api.call("PATCH", "clusters/local/", {"projects": ["default"]})

    assert scheduler.finish(ours)["state"] == "succeeded"
    assert "local is not open to the project vision" in api.job(theirs)["message"]
    scheduler.add_cluster("shared")
    assert scheduler.finish(theirs)["cluster"] == "shared"
