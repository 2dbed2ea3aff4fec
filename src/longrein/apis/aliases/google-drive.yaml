openapi: 3.1.0
info:
  title: Google Drive
  version: v3
  description: >-
    The user's files. The top folder has the id `root`. Read Google Docs, Sheets and Slides, whose mimeType starts with
    application/vnd.google-apps, with export_document, and any other text file with download_file.
servers: [{url: "https://www.googleapis.com"}]
security: [{google: ["https://www.googleapis.com/auth/drive"]}]
components:
  securitySchemes:
    google:
      type: oauth2
      flows:
        authorizationCode:
          authorizationUrl: https://accounts.google.com/o/oauth2/v2/auth?access_type=offline&prompt=consent
          tokenUrl: https://oauth2.googleapis.com/token
          scopes:
            https://www.googleapis.com/auth/drive: ""
paths:
  /drive/v3/files?fields=nextPageToken,files(id,name,mimeType,size,modifiedTime,parents,trashed,webViewLink):
    get:
      operationId: search_files
      summary: Find files and folders.
      parameters:
        - name: q
          in: query
          description: >-
            Such as: name contains 'budget' and trashed = false. Also: fullText contains 'word', 'FOLDER_ID' in parents,
            mimeType = 'application/pdf', modifiedTime > '2030-01-31T00:00:00'.
          schema: {type: string}
        - {name: orderBy, in: query, description: "Such as modifiedTime desc, or name.", schema: {type: string}}
        - {name: pageSize, in: query, schema: {type: integer, minimum: 1, maximum: 100}}
        - {name: pageToken, in: query, schema: {type: string}}
  /drive/v3/files:
    post:
      operationId: create_folder
      x-longrein-prepare: drive.folder
      summary: Create a folder.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string}
                parents: &parents {type: array, maxItems: 1, items: {type: string}, description: The folder's id.}
  /upload/drive/v3/files?uploadType=multipart#text_file:
    post:
      operationId: create_text_file
      summary: Create a plain text file.
      x-longrein-prepare: drive.text_file
      requestBody:
        required: true
        content:
          multipart/related:
            encoding: {text: {contentType: text/plain; charset=UTF-8}}
            schema: &upload
              type: object
              required: [name, text]
              properties: {name: {type: string}, text: {type: string}, parents: *parents}
  /upload/drive/v3/files?uploadType=multipart#document:
    post:
      operationId: create_document
      summary: Create a Google Doc from Markdown.
      x-longrein-prepare: drive.document
      requestBody:
        required: true
        content:
          multipart/related:
            encoding: {text: {contentType: text/markdown; charset=UTF-8}}
            schema: *upload
  /upload/drive/v3/files?uploadType=multipart#spreadsheet:
    post:
      operationId: create_spreadsheet
      summary: Create a Google Sheet from CSV.
      x-longrein-prepare: drive.spreadsheet
      requestBody:
        required: true
        content:
          multipart/related:
            encoding: {text: {contentType: text/csv; charset=UTF-8}}
            schema: *upload
  /drive/v3/files/{fileId}?alt=media:
    parameters: &file [{name: fileId, in: path, required: true, schema: {type: string}}]
    get: {operationId: download_file, summary: Read the content of a text file.}
  /drive/v3/files/{fileId}:
    parameters: *file
    patch:
      operationId: update_file
      summary: Rename a file, move it, or put it in the trash.
      parameters:
        - {name: addParents, in: query, description: The folder to move it to., schema: {type: string}}
        - {name: removeParents, in: query, description: The folder that it leaves., schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, properties: {name: {type: string}, trashed: {type: boolean}}}
  /drive/v3/files/{fileId}/export:
    parameters: *file
    get:
      operationId: export_document
      summary: Read a Google Doc as Markdown, the first sheet of a Sheet as CSV, or Slides as plain text.
      parameters:
        - {name: mimeType, in: query, required: true, schema: {type: string, enum: [text/markdown, text/csv, text/plain]}}
  /drive/v3/files/{fileId}/permissions:
    parameters: *file
    post:
      operationId: share_file
      summary: Share a file or folder with a person or a group, who gets an email.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [emailAddress, type, role]
              properties:
                emailAddress: {type: string}
                type: {type: string, enum: [user, group]}
                role: {type: string, enum: [reader, commenter, writer]}
