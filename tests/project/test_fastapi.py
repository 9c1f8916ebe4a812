import httpx

from tests.support.project import ROOT
from tests.support.waiting import wait_until


def test_a_report_is_ordered_followed_and_seen_on_the_dashboard(project):
    project.python_path.append(ROOT / "examples/fastapi_app")
    token = {"CONQUEUE_WEB_TOKEN": "a-token"}
    server = project.start_python("-m", "uvicorn", "main:site", "--port", "0", environment=token)
    project.start_python("-m", "conqueue", "worker", "--app", "reports")
    address = server.wait_for_output(r"running on (http://\S+)")[1]
    with httpx.Client(base_url=address, trust_env=False) as site:
        task_id = site.post("/reports", json={"title": "Sales", "pages": 10}).json()["id"]
        wait_until(lambda: 0 < site.get(f"/reports/{task_id}").json()["done"] < 1)
        report = wait_until(lambda: site.get(f"/reports/{task_id}").json()["report"])
        assert report == {"title": "Sales", "words": 3000}
        assert "Order a report" in site.get("/").text
        assert site.get("/tasks/").status_code == 401
        assert "/tasks/queue?name=reports" in site.get("/tasks/", auth=("", "a-token")).text
