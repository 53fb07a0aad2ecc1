"""AWS on loopback: a moto server behind a front that adds what moto lacks, and EC2's metadata."""

import io
import json
import re
import secrets
import threading
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

import boto3
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.infra.aws import template

OPERATOR = "operator"


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Served:
    def __enter__(self):
        application = Request.application(self.answer)
        self._server = make_server("127.0.0.1", 0, application, True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Metadata(Served):
    """Version 2 only: without the present token, every read is refused."""

    def __init__(self, instance_id):
        self.id, self.token, self.asked = instance_id, secrets.token_hex(), 0
        self.paths = {"instance-id": instance_id}

    def terminate(self):
        self.paths["autoscaling/target-lifecycle-state"] = "Terminated"

    def interrupt(self, seconds):
        when = (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.paths["spot/instance-action"] = json.dumps({"action": "terminate", "time": when})

    def answer(self, request):
        self.asked += 1
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            timed = "X-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return Response(self.token) if timed else Response(status=400)
        if request.headers.get("X-aws-ec2-metadata-token") != self.token:
            return Response(status=401)
        found = self.paths.get(request.path.removeprefix("/latest/meta-data/"))
        return Response(status=404) if found is None else Response(found)


@dataclass
class Call:
    role: str
    action: str
    form: dict


class Cloud(Served):
    """A key is a role's name and a serial, and may do only what the template's role allows.

    The front also keeps lifecycle hooks, lists one group a page, throttles, and expires keys.
    """

    def __init__(self):
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

        self._moto, self.lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
        self._s3, self._resources = create_backend_app("s3"), template.load()
        self._groups = {}
        self.calls, self.denied, self.refused = [], [], Counter()
        self.hooks, self.throttled, self.expired = set(), set(), set()
        self.used = set()
        """Each (role, action, resource) of the template that has let a call to S3 through."""

    def client(self, service):
        keys = {"aws_access_key_id": OPERATOR, "aws_secret_access_key": "none"}
        return boto3.client(service, "us-east-1", endpoint_url=self.url, **keys)

    def make_groups(self, **hosts):
        """The template's groups, with so many hosts for each risk. Gives the hosts' ids."""
        scaling = self.client("autoscaling")
        scaling.create_launch_configuration(
            LaunchConfigurationName="host", ImageId="ami-12c6146b", InstanceType="m6i.large"
        )
        for pool in ("Low", "Medium", "High"):
            group = self._resources[f"{pool}Group"]["Properties"]
            scaling.create_auto_scaling_group(
                AutoScalingGroupName=group["AutoScalingGroupName"],
                LaunchConfigurationName="host",
                AvailabilityZones=["us-east-1a"],
                MinSize=0,
                MaxSize=100,
                DesiredCapacity=hosts.get(pool.lower(), 0),
                Tags=[tag | {"Value": str(tag["Value"])} for tag in group["Tags"]],
            )
        self._groups = {host["InstanceId"]: host["AutoScalingGroupName"] for host in self.hosts()}
        return sorted(self._groups)

    def hosts(self):
        pages = self.client("autoscaling").get_paginator("describe_auto_scaling_instances")
        return pages.paginate().build_full_result()["AutoScalingInstances"]

    def protected(self):
        return {host["InstanceId"] for host in self.hosts() if host["ProtectedFromScaleIn"]}

    def made(self, action, **form):
        calls = (call for call in list(self.calls) if call.action.endswith(f":{action}"))
        return [call for call in calls if form.items() <= call.form.items()]

    def answer(self, request):
        body = request.get_data()
        signed = re.search(r"Credential=(.+?)/.+?/.+?/(.+?)/", request.headers["Authorization"])
        key, service = signed[1], {"monitoring": "cloudwatch"}.get(signed[2], signed[2])
        if service == "s3":
            return self._answer_for_s3(request, key, body)
        form = request.form.to_dict()
        name = form.get("Action") or request.headers.get("X-Amz-Target") or request.path
        name = re.split(r"[./]", name)[-1]
        if key != OPERATOR:
            call = Call(key.split("-")[0], f"{service}:{name}", form)
            if code := self._refusal(key, name, call):
                self.refused[code] += 1
                return _error(request, code)
            self.calls.append(call)
        if "LifecycleHookName" in form:
            hook = form["InstanceId"], form["LifecycleHookName"]
            if hook not in self.hooks:
                return _error(request, "ValidationError")
            if name == "CompleteLifecycleAction":
                self.hooks.remove(hook)
            return Response(f"<{name}Response><{name}Result/></{name}Response>")
        more = ""
        if name == "DescribeAutoScalingGroups" and key != OPERATOR:
            page = int(form.get("NextToken", 1))
            group = form[f"AutoScalingGroupNames.member.{page}"]
            body = f"Action={name}&Version=2011-01-01&AutoScalingGroupNames.member.1={group}"
            if f"AutoScalingGroupNames.member.{page + 1}" in form:
                more = f"<NextToken>{page + 1}</NextToken>"
        headers = {k: v for k, v in request.headers if k != "Content-Length"}
        onward = Request.from_values(
            request.path, self.url, method="POST", data=body, headers=headers
        )
        with self.lock:
            reply = Response.from_app(self._moto, onward.environ, buffered=True)
        if more:
            end = f"</{name}Result>"
            reply.set_data(reply.get_data(as_text=True).replace(end, more + end))
        return reply

    def _answer_for_s3(self, request, key, body):
        role, action = key.split("-")[0], _s3_action(request)
        if key != OPERATOR and not self._allows(role, action, request.path):
            self.denied.append(Call(role, action, {"path": request.path}))
            return _s3_error(403, "AccessDenied")
        if "UploadPart" in self.throttled and request.args.get("partNumber") == "2":
            self.refused["SlowDown"] += 1
            return _s3_error(503, "SlowDown")
        onward = request.environ | {"wsgi.input": io.BytesIO(body)}
        with self.lock:
            reply = Response.from_app(self._s3, onward, buffered=True)
        # S3 says that a key is absent only to those who may list the bucket.
        absent = key != OPERATOR and (action, reply.status_code) == ("s3:GetObject", 404)
        if absent and not self._allows(role, "s3:ListBucket", "/bucket"):
            return _s3_error(403, "AccessDenied")
        return reply

    def _allows(self, role, wanted, path):
        holder = "ProducerPolicy" if role == "Producer" else f"{role}Role"
        for action, pattern in template.grants(self._resources, holder):
            if action == wanted and fnmatchcase(f"arn:aws:s3:::{path.strip('/')}", pattern):
                self.used.add((role, action, pattern))
                return True
        return False

    def _refusal(self, key, name, call):
        if key in self.expired:
            return "ExpiredToken"
        if name in self.throttled:
            return "Throttling"
        group = call.form.get("AutoScalingGroupName") or self._groups.get(
            call.form.get("InstanceId")
        )
        arn = "arn:aws:autoscaling:us-east-1:123456789012:autoScalingGroup:1:autoScalingGroupName/"
        resource = "RedisPassword" if name == "GetSecretValue" else f"{arn}{group}"
        for action, pattern in template.grants(self._resources, f"{call.role}Role"):
            if action == call.action and fnmatchcase(resource, pattern):
                return None
        self.denied.append(call)
        return "AccessDenied"


def _s3_action(request):
    """The permission that S3 asks of a request."""
    if "/" not in request.path.strip("/"):
        listing = "ListBucketMultipartUploads" if "uploads" in request.args else "ListBucket"
        return f"s3:{listing if request.method == 'GET' else 'ChangeBucket'}"
    if request.method == "DELETE":
        return "s3:AbortMultipartUpload" if "uploadId" in request.args else "s3:DeleteObject"
    return "s3:PutObject" if request.method in ("PUT", "POST") else "s3:GetObject"


def _s3_error(status, code):
    return Response(f"<Error><Code>{code}</Code></Error>", status)


def _error(request, code):
    if request.form:
        return Response(f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>", 400)
    headers = {"x-amzn-query-error": f"{code};Sender"}
    if "smithy-protocol" in request.headers:  # An empty CBOR map.
        return Response(b"\xa0", 400, headers | {"smithy-protocol": "rpc-v2-cbor"})
    return Response(json.dumps({"__type": code}), 400, headers)
