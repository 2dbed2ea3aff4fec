openapi: 3.1.0
info:
  title: GitHub
  version: "2022-11-28"
  description: >-
    Repositories, issues and pull requests. A pull request is also an issue with the same number, so the issue tools
    comment on it and label it. Results are large: ask for few, and select the fields that you need.
servers: [{url: "https://api.github.com"}]
x-longrein-headers: {Accept: application/vnd.github+json, X-GitHub-Api-Version: "2022-11-28"}
security: [{token: []}]
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
paths:
  /user:
    get:
      operationId: get_me
      summary: Get the account that is logged in.
      tags: [users]
      x-longrein-result: github.without_api_links
  /user/repos:
    get:
      operationId: list_my_repositories
      x-longrein-result: github.without_api_links
      summary: List the repositories that the account can reach.
      tags: [repositories]
      parameters:
        - {name: sort, in: query, schema: {type: string, enum: [created, updated, pushed, full_name]}}
        - &per_page {name: per_page, in: query, schema: {type: integer, minimum: 1, maximum: 100}}
        - &page {name: page, in: query, schema: {type: integer, minimum: 1}}
  /search/repositories:
    get:
      operationId: search_repositories
      x-longrein-result: github.without_api_links
      summary: Search repositories.
      tags: [repositories]
      security: &public [{token: []}, {}]
      parameters:
        - {name: q, in: query, required: true, description: "Such as: parser language:rust stars:>100", schema: {type: string}}
        - {name: sort, in: query, schema: {type: string, enum: [stars, forks, updated]}}
        - *per_page
        - *page
  /search/issues:
    get:
      operationId: search_issues
      x-longrein-result: github.without_api_links
      summary: Search issues or pull requests across repositories.
      tags: [issues]
      security: *public
      parameters:
        - name: q
          in: query
          required: true
          description: "Include is:issue or is:pr. Such as: is:pr is:open review-requested:@me repo:OWNER/NAME"
          schema: {type: string}
        - {name: sort, in: query, schema: {type: string, enum: [created, updated, comments]}}
        - *per_page
        - *page
  /repos/{owner}/{repo}:
    parameters: &repository
      - &owner {name: owner, in: path, required: true, schema: {type: string}}
      - &repo {name: repo, in: path, required: true, schema: {type: string}}
    get:
      operationId: get_repository
      summary: Get a repository.
      tags: [repositories]
      security: *public
      x-longrein-result: github.without_api_links
  /repos/{owner}/{repo}/contents/{path}:
    parameters: *repository
    get:
      operationId: read_repository_file
      x-longrein-result: github.file
      summary: Read a file's text, or list a folder.
      tags: [repositories]
      security: *public
      parameters:
        - name: path
          in: path
          required: true
          style: segments
          description: Such as src/main.py, or / for the top folder.
          schema: {type: string}
        - {name: ref, in: query, description: "A branch, tag or commit.", schema: {type: string}}
  /repos/{owner}/{repo}/commits:
    parameters: *repository
    get:
      operationId: list_commits
      x-longrein-result: github.without_api_links
      summary: List commits, newest first.
      tags: [repositories]
      security: *public
      parameters:
        - {name: sha, in: query, description: The branch or commit to start from., schema: {type: string}}
        - {name: path, in: query, description: Only commits that touch this file., schema: {type: string}}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - *per_page
        - *page
  /repos/{owner}/{repo}/issues:
    parameters: *repository
    get:
      operationId: list_issues
      x-longrein-result: github.without_api_links
      summary: List issues. Those with a `pull_request` field are pull requests.
      tags: [issues]
      security: *public
      parameters:
        - &state {name: state, in: query, schema: {type: string, enum: [open, closed, all]}}
        - {name: labels, in: query, explode: false, schema: &names {type: array, items: {type: string}}}
        - {name: assignee, in: query, schema: {type: string}}
        - *per_page
        - *page
    post:
      operationId: create_issue
      x-longrein-result: github.without_api_links
      summary: Open an issue.
      tags: [issues]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [title]
              properties: {title: {type: string}, body: {type: string}, labels: *names, assignees: *names}
  /repos/{owner}/{repo}/issues/{issue_number}:
    parameters: &issue [*owner, *repo, {name: issue_number, in: path, required: true, schema: {type: integer}}]
    get:
      operationId: get_issue
      summary: Get an issue.
      tags: [issues]
      security: *public
      x-longrein-result: github.without_api_links
    patch:
      operationId: update_issue
      x-longrein-result: github.without_api_links
      summary: Edit, close or reopen an issue. `labels` and `assignees` replace the whole list.
      tags: [issues]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                title: {type: string}
                body: {type: string}
                state: {type: string, enum: [open, closed]}
                labels: *names
                assignees: *names
  /repos/{owner}/{repo}/issues/{issue_number}/comments:
    parameters: *issue
    get:
      operationId: list_issue_comments
      x-longrein-result: github.without_api_links
      summary: List the comments on an issue or pull request.
      tags: [issues]
      security: *public
      parameters: [*per_page, *page]
    post:
      operationId: comment_on_issue
      x-longrein-result: github.without_api_links
      summary: Comment on an issue or pull request.
      tags: [issues]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [body], properties: {body: {type: string}}}
  /repos/{owner}/{repo}/pulls:
    parameters: *repository
    get:
      operationId: list_pull_requests
      x-longrein-result: github.without_api_links
      summary: List pull requests.
      tags: [pulls]
      security: *public
      parameters: [*state, {name: base, in: query, schema: {type: string}}, *per_page, *page]
    post:
      operationId: create_pull_request
      x-longrein-result: github.without_api_links
      summary: Open a pull request that merges the branch `head` into `base`.
      tags: [pulls]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [title, head, base]
              properties:
                title: {type: string}
                head: {type: string, description: "A branch, or USER:BRANCH for a fork."}
                base: {type: string}
                body: {type: string}
                draft: {type: boolean}
  /repos/{owner}/{repo}/pulls/{pull_number}:
    parameters: &pull [*owner, *repo, {name: pull_number, in: path, required: true, schema: {type: integer}}]
    get:
      operationId: get_pull_request
      summary: Get a pull request.
      tags: [pulls]
      security: *public
      x-longrein-result: github.without_api_links
  /repos/{owner}/{repo}/pulls/{pull_number}/files:
    parameters: *pull
    get:
      operationId: list_pull_request_files
      x-longrein-result: github.without_api_links
      summary: List the files that a pull request changes, each with its diff.
      tags: [pulls]
      security: *public
      parameters: [*per_page, *page]
