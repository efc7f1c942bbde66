"""The routes of the REST API that hand out ways through the gateway."""

from django.urls import path

from gateway.api.links import AppLinkView, ServiceLinkView
from gateway.api.sessions import SessionView

urlpatterns = [
    path("jobs/<int:id>/sessions/", SessionView.as_view()),
    path("jobs/<int:id>/open/", AppLinkView.as_view()),
    path("services/<str:name>/open/", ServiceLinkView.as_view()),
]
