AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::LanguageExtensions
Description: A Goldcage fleet. See docs/aws.md.

Parameters:
  Source:
    Type: String
    Description: Where pip finds Goldcage, as https://.../goldcage-VERSION-py3-none-any.whl or git+https://...@TAG
    AllowedPattern: "(git[+])?https://[A-Za-z0-9._~:/?#@&=+%-]+"
  ImageId: {Type: "AWS::EC2::Image::Id", Description: Debian 12 for x86-64}
  VpcId: {Type: "AWS::EC2::VPC::Id"}
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Private subnets in two or more zones, with a route out for packages and AWS's APIs
  Policy: {Type: String, Default: version = 1, MinLength: 1, Description: The text of the policy file}
  TargetLoad:
    Type: Number
    Default: 75
    MinValue: 10
    MaxValue: 100
    Description: The percentage of slots to keep busy. The rest is headroom while new hosts boot
  OnDemandPercent: {Type: Number, Default: 100, MinValue: 0, MaxValue: 100, Description: The rest are Spot}
  DiskGiB: {Type: Number, Default: 200, MinValue: 20, Description: Of each host}
  RedisNodeType: {Type: String, Default: cache.m7g.large}
  ControlInstanceType: {Type: String, Default: t3.small}
  GatewayCertificate:
    Type: String
    Default: ""
    AllowedPattern: "(arn:.+)?"
    Description: The ARN of a certificate for the gateway's name. Without one there is no gateway
  GatewayCidr:
    Type: String
    Default: ""
    AllowedPattern: "([0-9.]+/[0-9]+)?"
    Description: Addresses that may reach the gateway, besides the members of CallerSecurityGroup
  GatewayDomain: {Type: String, Default: "", AllowedPattern: "[A-Za-z0-9.-]*", Description: The gateway's name}
  PreviewDomain:
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9.-]*"
    Description: A separate domain for sessions' addresses. It needs GatewayDomain, and a wildcard in the certificate
  GatewayInstanceType: {Type: String, Default: c6i.large}
  GatewayHosts: {Type: Number, Default: 2, MinValue: 2}
  LowInstanceType: {Type: String, Default: m6i.xlarge}
  LowSlots: {Type: Number, Default: 8, MinValue: 1, MaxValue: 4096, Description: Jobs at once on a host}
  LowMinHosts: {Type: Number, Default: 0, MinValue: 0}
  LowMaxHosts: {Type: Number, Default: 10, MinValue: 0}
  MediumInstanceType: {Type: String, Default: m6i.2xlarge}
  MediumSlots: {Type: Number, Default: 16, MinValue: 1, MaxValue: 4096, Description: Jobs at once on a host}
  MediumMinHosts: {Type: Number, Default: 0, MinValue: 0}
  MediumMaxHosts: {Type: Number, Default: 10, MinValue: 0}
  HighInstanceType: {Type: String, Default: m6i.metal, AllowedPattern: '.+[.]metal.*'}
  HighSlots: {Type: Number, Default: 256, MinValue: 1, MaxValue: 4096, Description: Jobs at once on a host}
  HighMinHosts: {Type: Number, Default: 0, MinValue: 0}
  HighMaxHosts: {Type: Number, Default: 2, MinValue: 0}

Mappings:
  Pools:
    Low: {Name: low, Unit: worker, Extras: "worker,aws,wasm", Group: HostSecurityGroup}
    Medium: {Name: medium, Unit: worker, Extras: "worker,aws,wasm", Group: HostSecurityGroup}
    High: {Name: high, Unit: worker, Extras: "worker,aws,wasm", Group: HostSecurityGroup}
    Control: {Name: control, Unit: control, Extras: "worker,aws", Group: HostSecurityGroup}
    Gateway: {Name: gateway, Unit: gateway, Extras: "gateway,mcp,aws", Group: GatewaySecurityGroup}

Rules:
  PreviewDomainNeedsGatewayDomain:
    RuleCondition: !Not [!Equals [!Ref PreviewDomain, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref GatewayDomain, ""]]
        AssertDescription: Give GatewayDomain too, or the gateways will not start

Conditions:
  HasGateway: !Not [!Equals [!Ref GatewayCertificate, ""]]
  HasGatewayCidr: !Not [!Equals [!Ref GatewayCidr, ""]]

Resources:
  # ---- Network. Nothing may connect to a host, but for the load balancer to a gateway.

  HostSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Goldcage hosts
      VpcId: !Ref VpcId
      SecurityGroupEgress:
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0}
        - {IpProtocol: tcp, FromPort: 80, ToPort: 80, CidrIp: 0.0.0.0/0}

  ClientSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Whatever may reach the Redis of Goldcage
      VpcId: !Ref VpcId

  ClientsToRedis:
    Type: AWS::EC2::SecurityGroupEgress
    Properties:
      GroupId: !Ref ClientSecurityGroup
      DestinationSecurityGroupId: !Ref RedisSecurityGroup
      IpProtocol: tcp
      FromPort: 6379
      ToPort: 6379

  RedisSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The Redis of Goldcage
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 6379, ToPort: 6379, SourceSecurityGroupId: !Ref ClientSecurityGroup}
      # A group with no rule would get one that allows everything.
      SecurityGroupEgress:
        - {IpProtocol: "-1", CidrIp: 127.0.0.1/32}

  GatewaySecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Goldcage gateways
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 8700, ToPort: 8700, SourceSecurityGroupId: !Ref BalancerSecurityGroup}
      SecurityGroupEgress:
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0}
        - {IpProtocol: tcp, FromPort: 80, ToPort: 80, CidrIp: 0.0.0.0/0}

  BalancerSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The load balancer of Goldcage
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, SourceSecurityGroupId: !Ref CallerSecurityGroup}

  BalancerToGateways:
    Type: AWS::EC2::SecurityGroupEgress
    Properties:
      GroupId: !Ref BalancerSecurityGroup
      DestinationSecurityGroupId: !Ref GatewaySecurityGroup
      IpProtocol: tcp
      FromPort: 8700
      ToPort: 8700

  CallerSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Whatever may reach the gateway of Goldcage
      VpcId: !Ref VpcId

  CallersToBalancer:
    Type: AWS::EC2::SecurityGroupEgress
    Properties:
      GroupId: !Ref CallerSecurityGroup
      DestinationSecurityGroupId: !Ref BalancerSecurityGroup
      IpProtocol: tcp
      FromPort: 443
      ToPort: 443

  CidrToBalancer:
    Type: AWS::EC2::SecurityGroupIngress
    Condition: HasGatewayCidr
    Properties:
      GroupId: !Ref BalancerSecurityGroup
      CidrIp: !Ref GatewayCidr
      IpProtocol: tcp
      FromPort: 443
      ToPort: 443

  # ---- State

  RedisPassword:
    Type: AWS::SecretsManager::Secret
    Properties:
      GenerateSecretString: {PasswordLength: 48, ExcludePunctuation: true}

  RedisParameters:
    Type: AWS::ElastiCache::ParameterGroup
    Properties:
      Description: Never evict a job
      CacheParameterGroupFamily: redis7
      Properties: {maxmemory-policy: noeviction, cluster-enabled: "no"}

  RedisSubnets:
    Type: AWS::ElastiCache::SubnetGroup
    Properties:
      Description: Goldcage
      SubnetIds: !Ref SubnetIds

  Redis:
    Type: AWS::ElastiCache::ReplicationGroup
    DeletionPolicy: Snapshot
    UpdateReplacePolicy: Snapshot
    Properties:
      ReplicationGroupDescription: The ledger of Goldcage
      Engine: redis
      EngineVersion: "7.1"
      ClusterMode: disabled
      CacheNodeType: !Ref RedisNodeType
      # A submit waits for one replica, and there must still be one after a failover.
      NumCacheClusters: 3
      AutomaticFailoverEnabled: true
      MultiAZEnabled: true
      SnapshotRetentionLimit: 1
      AtRestEncryptionEnabled: true
      TransitEncryptionEnabled: true
      AuthToken: !Sub "{{resolve:secretsmanager:${RedisPassword}}}"
      CacheParameterGroupName: !Ref RedisParameters
      CacheSubnetGroupName: !Ref RedisSubnets
      SecurityGroupIds: [!Ref RedisSecurityGroup]

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # No rule expires objects: control removes a job's files when the job goes.
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 2}}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition: {Bool: {"aws:SecureTransport": "false"}}

  ProducerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload]
            Resource: !Sub "${Bucket.Arn}/goldcage/v1/jobs/*/in/*"
          - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/goldcage/v1/jobs/*"}
          # Without this, S3 answers for an expired job's file as if it were forbidden.
          - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt Bucket.Arn}
          - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref RedisPassword}

  # ---- How every host starts

  Fn::ForEach::Hosts:
    - Pool
    - [Low, Medium, High, Control, Gateway]
    - ${Pool}Profile:
        Type: AWS::IAM::InstanceProfile
        Properties:
          Roles: [Ref: !Sub "${Pool}Role"]

      ${Pool}LaunchTemplate:
        Type: AWS::EC2::LaunchTemplate
        Properties:
          LaunchTemplateData:
            ImageId: !Ref ImageId
            InstanceType: {Ref: !Sub "${Pool}InstanceType"}
            IamInstanceProfile: {Name: {Ref: !Sub "${Pool}Profile"}}
            SecurityGroupIds: [Ref: !FindInMap [Pools, !Ref Pool, Group], !Ref ClientSecurityGroup]
            MetadataOptions:
              HttpTokens: required
              HttpPutResponseHopLimit: 1
              InstanceMetadataTags: disabled
            BlockDeviceMappings:
              - DeviceName: /dev/xvda
                Ebs: {VolumeType: gp3, VolumeSize: !Ref DiskGiB, Encrypted: true}
            UserData:
              Fn::Base64:
                Fn::Sub:
                  - |
                    #!/bin/bash
                    set -euo pipefail
                    unit='${Unit}' pool='${Name}'

                    export DEBIAN_FRONTEND=noninteractive
                    apt-get -o DPkg::Lock::Timeout=300 -o Acquire::Retries=5 update
                    apt-get -o DPkg::Lock::Timeout=300 -o Acquire::Retries=5 install -y git python3-venv
                    python3 -m venv /opt/goldcage
                    /opt/goldcage/bin/pip install 'goldcage[${Extras}] @ ${Source}'

                    password=$(AWS_DEFAULT_REGION='${AWS::Region}' /opt/goldcage/bin/python -c '
                    import sys, boto3
                    print(boto3.client("secretsmanager").get_secret_value(SecretId=sys.argv[1])["SecretString"])
                    ' '${RedisPassword}')

                    install -d -m 700 /etc/goldcage
                    base64 -d >/etc/goldcage/policy.toml <<<'${PolicyText}'
                    install -m 600 /dev/null /etc/goldcage/environment
                    cat >/etc/goldcage/environment <<END
                    AWS_REGION=${AWS::Region}
                    AWS_DEFAULT_REGION=${AWS::Region}
                    GOLDCAGE_AWS_FLEET=${AWS::StackName}
                    GOLDCAGE_REDIS_URL=rediss://:$password@${Redis.PrimaryEndPoint.Address}:${Redis.PrimaryEndPoint.Port}
                    GOLDCAGE_REPLICAS=1
                    GOLDCAGE_STORE=s3://${Bucket}/goldcage
                    GOLDCAGE_POLICY=/etc/goldcage/policy.toml
                    END

                    if [ "$unit" = worker ]; then
                      case "$pool" in
                        low) slots='${LowSlots}' ;;
                        medium) slots='${MediumSlots}' ;;
                        *) slots='${HighSlots}' ;;
                      esac
                      printf 'GOLDCAGE_WORKER_%s\n' "RISK=$pool" "SLOTS=$slots" >>/etc/goldcage/environment
                      mapfile -t settings </etc/goldcage/environment
                      export "${!settings[@]}"
                      /opt/goldcage/bin/goldcage setup --risk "$pool"
                      systemctl disable --now redis-server
                      /opt/goldcage/bin/goldcage doctor --risk "$pool"
                    elif [ "$unit" = gateway ]; then
                      # Only the load balancer can connect, so any peer is the proxy, and only the address
                      # that it appends is believed. It must be the one to close an idle connection.
                      printf 'GOLDCAGE_GATEWAY_%s\n' HOST=0.0.0.0 PORT=8700 PROXIES=0.0.0.0/0 KEEP_ALIVE=3720 >>/etc/goldcage/environment
                      previews='${PreviewDomain}'
                      if [ -n "$previews" ]; then
                        printf 'GOLDCAGE_GATEWAY_%s\n' 'DOMAIN=${GatewayDomain}' "PREVIEW_DOMAIN=$previews" >>/etc/goldcage/environment
                      fi
                      # Its user is not root, and reads the policy.
                      chmod 711 /etc/goldcage
                      chmod 644 /etc/goldcage/policy.toml
                    fi

                    install -m 644 "/opt/goldcage/share/goldcage/goldcage-$unit.service" /etc/systemd/system/
                    systemctl daemon-reload
                    systemctl enable --now --no-block "goldcage-$unit"
                  - Unit: !FindInMap [Pools, !Ref Pool, Unit]
                    Name: !FindInMap [Pools, !Ref Pool, Name]
                    Extras: !FindInMap [Pools, !Ref Pool, Extras]
                    PolicyText: {"Fn::Base64": !Ref Policy}

  # ---- Control: one host that no policy scales, and that is replaced if it fails

  ControlRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: control
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # These two actions cannot be tied to a resource.
              - Effect: Allow
                Action: cloudwatch:PutMetricData
                Resource: "*"
                Condition: {StringEquals: {"cloudwatch:namespace": Goldcage}}
              - {Effect: Allow, Action: autoscaling:DescribeAutoScalingGroups, Resource: "*"}
              - Effect: Allow
                Action: autoscaling:SetInstanceProtection
                Resource:
                  - !Sub "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${AWS::StackName}-low"
                  - !Sub "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${AWS::StackName}-medium"
                  - !Sub "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${AWS::StackName}-high"
              - Effect: Allow
                Action: [s3:ListBucket, s3:ListBucketMultipartUploads]
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: [s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub "${Bucket.Arn}/goldcage/v1/jobs/*"
              - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/goldcage/v1/jobs/*/archive/*"}
              - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref RedisPassword}

  ControlGroup:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: ClientsToRedis
    UpdatePolicy:
      AutoScalingRollingUpdate: {MinInstancesInService: 0}
    Properties:
      MinSize: "1"
      MaxSize: "1"
      VPCZoneIdentifier: !Ref SubnetIds
      LaunchTemplate:
        LaunchTemplateId: !Ref ControlLaunchTemplate
        Version: !GetAtt ControlLaunchTemplate.LatestVersionNumber
      Tags:
        - {Key: Name, Value: !Sub "${AWS::StackName}-control", PropagateAtLaunch: true}

  # ---- The gateway: a fixed number of hosts, with a producer's rights, behind TLS

  GatewayRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns: [!Ref ProducerPolicy]

  GatewayGroup:
    Type: AWS::AutoScaling::AutoScalingGroup
    Condition: HasGateway
    DependsOn: [ClientsToRedis, BalancerToGateways, Listener]
    UpdatePolicy:
      AutoScalingRollingUpdate: {MinInstancesInService: 1, MaxBatchSize: 1, PauseTime: PT10M}
    Properties:
      MinSize: !Ref GatewayHosts
      MaxSize: !Ref GatewayHosts
      VPCZoneIdentifier: !Ref SubnetIds
      TargetGroupARNs: [!Ref Gateways]
      HealthCheckType: ELB
      HealthCheckGracePeriod: 900
      LaunchTemplate:
        LaunchTemplateId: !Ref GatewayLaunchTemplate
        Version: !GetAtt GatewayLaunchTemplate.LatestVersionNumber
      Tags:
        - {Key: Name, Value: !Sub "${AWS::StackName}-gateway", PropagateAtLaunch: true}

  Gateways:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Condition: HasGateway
    Properties:
      VpcId: !Ref VpcId
      Protocol: HTTP
      Port: 8700
      # Not /readyz: an outage of Redis would have every host replaced.
      HealthCheckPath: /healthz
      HealthCheckIntervalSeconds: 10
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 3
      TargetGroupAttributes:
        - {Key: deregistration_delay.timeout_seconds, Value: "60"}

  Balancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Condition: HasGateway
    Properties:
      Type: application
      Scheme: internal
      Subnets: !Ref SubnetIds
      SecurityGroups: [!Ref BalancerSecurityGroup]
      LoadBalancerAttributes:
        # The longest ?wait is an hour of silence.
        - {Key: idle_timeout.timeout_seconds, Value: "3660"}
        - {Key: routing.http.xff_header_processing.mode, Value: append}
        - {Key: routing.http.drop_invalid_header_fields.enabled, Value: "true"}

  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Condition: HasGateway
    Properties:
      LoadBalancerArn: !Ref Balancer
      Protocol: HTTPS
      Port: 443
      SslPolicy: ELBSecurityPolicy-TLS13-1-2-Res-2021-06
      Certificates: [CertificateArn: !Ref GatewayCertificate]
      DefaultActions:
        - {Type: forward, TargetGroupArn: !Ref Gateways}

  # ---- Workers

  Fn::ForEach::Workers:
    - Pool
    - [Low, Medium, High]
    - ${Pool}Role:
        Type: AWS::IAM::Role
        Properties:
          AssumeRolePolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
          Policies:
            - PolicyName: worker
              PolicyDocument:
                Version: "2012-10-17"
                Statement:
                  - Effect: Allow
                    Action:
                      - autoscaling:CompleteLifecycleAction
                      - autoscaling:RecordLifecycleActionHeartbeat
                      - autoscaling:SetInstanceHealth
                      - autoscaling:SetInstanceProtection
                    Resource: !Sub
                      - arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${AWS::StackName}-${Name}
                      - Name: !FindInMap [Pools, !Ref Pool, Name]
                  - Effect: Allow
                    Action: [s3:PutObject, s3:AbortMultipartUpload]
                    Resource: !Sub "${Bucket.Arn}/goldcage/v1/jobs/*/out/*"
                  - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/goldcage/v1/jobs/*/archive/*"}
                  - Effect: Allow
                    Action: [s3:PutObject, s3:AbortMultipartUpload]
                    Resource: !Sub "${Bucket.Arn}/goldcage/v1/jobs/*/snapshot"
                  - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/goldcage/v1/jobs/*"}
                  - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/goldcage/v1/images/*"}
                  - Effect: Allow
                    Action: [s3:PutObject, s3:GetObject, s3:AbortMultipartUpload]
                    Resource: !Sub "${Bucket.Arn}/goldcage/v1/audit/*"
                  - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt Bucket.Arn}
                  - Effect: Allow
                    Action: secretsmanager:GetSecretValue
                    Resource:
                      - !Ref RedisPassword
                      - !Sub "arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}/grants/*"

      ${Pool}Group:
        Type: AWS::AutoScaling::AutoScalingGroup
        DependsOn: ClientsToRedis
        Properties:
          AutoScalingGroupName: !Sub
            - ${AWS::StackName}-${Name}
            - Name: !FindInMap [Pools, !Ref Pool, Name]
          MinSize: {Ref: !Sub "${Pool}MinHosts"}
          MaxSize: {Ref: !Sub "${Pool}MaxHosts"}
          VPCZoneIdentifier: !Ref SubnetIds
          # The joining hook holds a host out of service until its worker takes jobs.
          DefaultInstanceWarmup: 0
          HealthCheckGracePeriod: 300
          CapacityRebalance: true
          MixedInstancesPolicy:
            InstancesDistribution:
              OnDemandPercentageAboveBaseCapacity: !Ref OnDemandPercent
              SpotAllocationStrategy: price-capacity-optimized
            LaunchTemplate:
              LaunchTemplateSpecification:
                LaunchTemplateId: {Ref: !Sub "${Pool}LaunchTemplate"}
                Version: {"Fn::GetAtt": [!Sub "${Pool}LaunchTemplate", LatestVersionNumber]}
          LifecycleHookSpecificationList:
            - LifecycleHookName: joining
              LifecycleTransition: autoscaling:EC2_INSTANCE_LAUNCHING
              HeartbeatTimeout: 2400
              DefaultResult: ABANDON
            # A hook lasts for at most 100 timeouts, which must outlast the longest job.
            - LifecycleHookName: leaving
              LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
              HeartbeatTimeout: 900
              DefaultResult: CONTINUE
          Tags:
            - {Key: "goldcage:slots", Value: {Ref: !Sub "${Pool}Slots"}, PropagateAtLaunch: false}
            - {Key: Name, Value: !Sub "${AWS::StackName}-${Pool}", PropagateAtLaunch: true}

      ${Pool}Tracking:
        Type: AWS::AutoScaling::ScalingPolicy
        Properties:
          AutoScalingGroupName: {Ref: !Sub "${Pool}Group"}
          PolicyType: TargetTrackingScaling
          TargetTrackingConfiguration:
            TargetValue: !Ref TargetLoad
            CustomizedMetricSpecification:
              Namespace: Goldcage
              MetricName: Load
              Statistic: Average
              Dimensions:
                - {Name: Fleet, Value: !Ref "AWS::StackName"}
                - {Name: Risk, Value: !FindInMap [Pools, !Ref Pool, Name]}

      # Tracking is slow to start, and cannot be relied on to leave zero.
      ${Pool}Steps:
        Type: AWS::AutoScaling::ScalingPolicy
        Properties:
          AutoScalingGroupName: {Ref: !Sub "${Pool}Group"}
          PolicyType: StepScaling
          AdjustmentType: ChangeInCapacity
          MetricAggregationType: Minimum
          StepAdjustments:
            - {MetricIntervalLowerBound: 0, MetricIntervalUpperBound: 1, ScalingAdjustment: 1}
            - {MetricIntervalLowerBound: 1, MetricIntervalUpperBound: 3, ScalingAdjustment: 2}
            - {MetricIntervalLowerBound: 3, MetricIntervalUpperBound: 7, ScalingAdjustment: 4}
            - {MetricIntervalLowerBound: 7, MetricIntervalUpperBound: 15, ScalingAdjustment: 8}
            - {MetricIntervalLowerBound: 15, MetricIntervalUpperBound: 31, ScalingAdjustment: 16}
            - {MetricIntervalLowerBound: 31, MetricIntervalUpperBound: 63, ScalingAdjustment: 32}
            - {MetricIntervalLowerBound: 63, MetricIntervalUpperBound: 127, ScalingAdjustment: 64}
            - {MetricIntervalLowerBound: 127, MetricIntervalUpperBound: 255, ScalingAdjustment: 128}
            - {MetricIntervalLowerBound: 255, MetricIntervalUpperBound: 511, ScalingAdjustment: 256}
            - {MetricIntervalLowerBound: 511, ScalingAdjustment: 512}

      ${Pool}ShortAlarm:
        Type: AWS::CloudWatch::Alarm
        Properties:
          AlarmDescription: The work needs more hosts than are in service or on their way
          Namespace: Goldcage
          MetricName: HostsShort
          Dimensions:
            - {Name: Fleet, Value: !Ref "AWS::StackName"}
            - {Name: Risk, Value: !FindInMap [Pools, !Ref Pool, Name]}
          Statistic: Minimum
          Period: 60
          EvaluationPeriods: 1
          ComparisonOperator: GreaterThanOrEqualToThreshold
          Threshold: 1
          TreatMissingData: notBreaching
          AlarmActions: [Ref: !Sub "${Pool}Steps"]

      ${Pool}WaitAlarm:
        Type: AWS::CloudWatch::Alarm
        Properties:
          AlarmDescription: A job has waited for half an hour
          Namespace: Goldcage
          MetricName: OldestWait
          Dimensions:
            - {Name: Fleet, Value: !Ref "AWS::StackName"}
            - {Name: Risk, Value: !FindInMap [Pools, !Ref Pool, Name]}
          Statistic: Maximum
          Period: 60
          EvaluationPeriods: 1
          ComparisonOperator: GreaterThanOrEqualToThreshold
          Threshold: 1800
          AlarmActions: [!Ref Alerts]

  # ---- Alarms for people

  Alerts:
    Type: AWS::SNS::Topic

  SilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Control publishes no load, so the fleet does not scale
      Namespace: Goldcage
      MetricName: Load
      Dimensions:
        - {Name: Fleet, Value: !Ref "AWS::StackName"}
        - {Name: Risk, Value: medium}
      Statistic: SampleCount
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref Alerts]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Jobs ended lost or in error, and await replay
      Namespace: Goldcage
      MetricName: DeadLetters
      Dimensions:
        - {Name: Fleet, Value: !Ref "AWS::StackName"}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      AlarmActions: [!Ref Alerts]

  RedisRoomAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Redis has little room left for new jobs. `goldcage storage` shows who holds it
      Namespace: Goldcage
      MetricName: RedisTaken
      Dimensions:
        - {Name: Fleet, Value: !Ref "AWS::StackName"}
      Statistic: Average
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 80
      AlarmActions: [!Ref Alerts]

  WaitingForRoomAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Jobs have waited for room for five minutes. `goldcage storage` shows whose
      Namespace: Goldcage
      MetricName: WaitingForRoom
      Dimensions:
        - {Name: Fleet, Value: !Ref "AWS::StackName"}
      Statistic: Minimum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      AlarmActions: [!Ref Alerts]

  GatewayAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasGateway
    Properties:
      AlarmDescription: No gateway answers
      Namespace: AWS/ApplicationELB
      MetricName: HealthyHostCount
      Dimensions:
        - {Name: LoadBalancer, Value: !GetAtt Balancer.LoadBalancerFullName}
        - {Name: TargetGroup, Value: !GetAtt Gateways.TargetGroupFullName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref Alerts]

  Fn::ForEach::RedisNodes:
    - Node
    - ["001", "002", "003"]
    - Fn::ForEach::RedisMetrics:
        - Metric
        - [EngineCPUUtilization, DatabaseMemoryUsagePercentage]
        - Redis${Node}${Metric}Alarm:
            Type: AWS::CloudWatch::Alarm
            Properties:
              AlarmDescription: Redis is near its limit
              Namespace: AWS/ElastiCache
              MetricName: !Ref Metric
              Dimensions:
                - {Name: CacheClusterId, Value: !Sub "${Redis}-${Node}"}
              Statistic: Average
              Period: 60
              EvaluationPeriods: 5
              ComparisonOperator: GreaterThanOrEqualToThreshold
              Threshold: 60
              AlarmActions: [!Ref Alerts]

Outputs:
  RedisAddress: {Value: !GetAtt Redis.PrimaryEndPoint.Address}
  RedisPassword: {Description: The secret that holds it, Value: !Ref RedisPassword}
  Store: {Value: !Sub "s3://${Bucket}/goldcage"}
  ClientSecurityGroup: {Value: !Ref ClientSecurityGroup}
  ProducerPolicy: {Value: !Ref ProducerPolicy}
  GatewayAddress:
    Condition: HasGateway
    Description: Point the certificate's name at this
    Value: !GetAtt Balancer.DNSName
  CallerSecurityGroup: {Value: !Ref CallerSecurityGroup}
  Alerts: {Value: !Ref Alerts}
