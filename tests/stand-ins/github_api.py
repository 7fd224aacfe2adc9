"""Answers what `gh` asks of GitHub's API, for the repository me/app with its pull request 7 and issue 8.

git_server.py uses it. A GraphQL reply has the fields that were selected, and null for those that DATA lacks.
"""
import json
import re
from typing import Any
from urllib.parse import parse_qs, urlsplit

Json = dict[str, Any]
TOKENS = re.compile(r'"(?:\\.|[^"])*"|\.\.\.|\w+|[^\s,]')
TIME = "2020-01-01T00:00:00Z"
ME = {"login": "me", "id": "U_me", "name": "Me"}
CHECK = {"__typename": "CheckRun", "name": "build", "status": "COMPLETED", "conclusion": "SUCCESS", "startedAt": TIME, "completedAt": TIME}
COMMITS = {"totalCount": 1, "nodes": [{"commit": {"statusCheckRollup": {"contexts": {"nodes": [CHECK]}}}}]}
PULL = {"__typename": "PullRequest", "id": "PR_7", "number": 7, "title": "A pull", "state": "OPEN", "author": ME, "commits": COMMITS,
        "url": "https://github.com/me/app/pull/7", "headRefName": "fix/old", "baseRefName": "main", "headRepositoryOwner": ME}
ISSUE = {"__typename": "Issue", "id": "I_8", "number": 8, "title": "An issue", "state": "OPEN", "author": ME, "url": "https://github.com/me/app/issues/8"}
REPOSITORY = {"id": "R_app", "databaseId": 42, "name": "app", "owner": ME, "hasIssuesEnabled": True, "viewerPermission": "WRITE",
              "defaultBranchRef": {"name": "main"}, "pullRequest": PULL, "issue": ISSUE, "issueOrPullRequest": ISSUE,
              "pullRequests": {"totalCount": 1, "nodes": [PULL]}, "issues": {"totalCount": 1, "nodes": [ISSUE]}}
DATA = {"repository": REPOSITORY, "viewer": ME, "node": PULL, "__type": {"fields": []}, "search": {"issueCount": 1, "nodes": [PULL]},
        "createPullRequest": {"pullRequest": PULL | {"id": "PR_9", "url": "https://github.com/me/app/pull/9"}},
        "addComment": {"commentEdge": {"node": {"url": "https://github.com/me/app/pull/7#issuecomment-1"}}}}
RUN = {"id": 5, "name": "CI", "display_title": "A run", "status": "completed", "conclusion": "success", "workflow_id": 6, "head_branch": "fix/old",
       "event": "push", "created_at": TIME, "jobs_url": "https://api.github.com/repos/me/app/actions/runs/5/jobs"}
PATHS: dict[str, object] = {"/": {}, "/user": ME, "/repos/me/app/actions/runs/5": RUN, "/repos/me/app/actions/workflows/6": {"id": 6, "name": "CI"},
                            "/repos/me/app/actions/runs/5/jobs": {"total_count": 0, "jobs": []}, "/repos/me/app/branches/fix%2Fold": {"name": "fix/old"}}


def closing(tokens: list[str], start: int) -> int:
    """The index of the bracket that closes the one at `start`."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in "{(") - (tokens[at] in "})")
        if depth == 0:
            return at
    raise ValueError("a bracket is not closed")


def select(tokens: list[str], start: int, value: Any) -> Any:
    """What the selection that opens at `start` picks from `value`."""
    if value is None or isinstance(value, list):
        return value and [select(tokens, start, item) for item in value]
    picked: Json = {}
    at, end = start + 1, closing(tokens, start)
    while at < end:
        if tokens[at] == "...":
            inline = tokens[at + 1] == "on"
            kind = at + 2 if inline else next(n + 3 for n in range(len(tokens)) if tokens[n:n + 2] == ["fragment", tokens[at + 1]])
            if value.get("__typename", tokens[kind]) == tokens[kind]:
                picked |= select(tokens, kind + 1, value)
            at = closing(tokens, at + 3) + 1 if inline else at + 2
            continue
        alias = tokens[at]
        at += 2 * (tokens[at + 1] == ":")
        found = value.get(tokens[at])
        at = closing(tokens, at + 1) + 1 if tokens[at + 1] == "(" else at + 1
        picked[alias] = select(tokens, at, found) if tokens[at] == "{" else found
        at = closing(tokens, at) + 1 if tokens[at] == "{" else at
    return picked


def graphql(query: str) -> Json:
    tokens, at = TOKENS.findall(query), 0
    while tokens[at] == "fragment":
        at = closing(tokens, at + 4) + 1
    at = next(n for n in range(at, len(tokens)) if tokens[n] == "{")
    return {"data": select(tokens, at, DATA)}


def answer(target: str, body: bytes, accepted: str) -> tuple[dict[str, str], str]:
    """The headers and the body of the reply to a request."""
    url, headers = urlsplit(target), {"Content-Type": "application/json", "X-OAuth-Scopes": "repo, read:org"}
    if url.path == "/graphql":
        return headers, json.dumps(graphql(json.loads(body or b"{}").get("query", "{}")))
    if "diff" in accepted:
        return {}, "diff --git a/a b/a\n"
    if url.path.endswith("/labels"):
        page = parse_qs(url.query).get("page", ["1"])[0]
        more = {"Link": '<https://api.github.com/repositories/42/labels?page=2>; rel="next"'} if page == "1" else {}
        return headers | more, json.dumps([{"name": f"page-{page}"}])
    return headers, json.dumps(PATHS.get(url.path, {}))
