from rest_framework import pagination


class NewestFirst(pagination.CursorPagination):
    ordering = "-id"
    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = 1000


class OldestFirst(NewestFirst):
    ordering = "id"
